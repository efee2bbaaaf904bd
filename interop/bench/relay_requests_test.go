package bench

import (
	"bytes"
	"encoding/json"
	"encoding/pem"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"text/tabwriter"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var requestScale = flag.Int("relay.scale", 1, "multiplies the number of requests in a round")

// requestClients each keep a connection, and send one request after the other.
const requestClients = 8

// A requestLoad is one request, sent again and again.
type requestLoad struct {
	name, setups string
	count        int
	body         []byte // nil for a GET
	keyed, tls   bool
	chat         bool // the events are a chat's, which the relay must read to know its end
	events       int  // in the answer; with none it is small JSON
}

func prompt(words string) []byte {
	text := strings.Repeat(words, 1e6/len(words))
	body, _ := json.Marshal(map[string]any{"messages": []any{map[string]string{"role": "user", "content": text}}, "stream": true})
	return body
}

var smallJSON = []byte(`{"status":"ok"}`)

func (l requestLoad) startUpstream(r *round) (url string) {
	event := "data: " + strings.Repeat("x", eventSize-len("data: \n\n")) + "\n\n"
	if l.chat {
		event = `data: {"object":"chat.completion.chunk","choices":[{"index":0,"delta":{"content":"stitches "},"finish_reason":null}]}` + "\n\n"
	}
	batch := []byte(strings.Repeat(event, max(1, l.events/200))) // a backlog comes in large writes
	upstream := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		io.Copy(io.Discard, req.Body)
		if l.events == 0 {
			w.Header().Set("Content-Type", "application/json")
			w.Write(smallJSON)
			return
		}
		w.Header().Set("Content-Type", "text/event-stream")
		for sent := 0; sent < l.events*eventSize; sent += len(batch) {
			w.Write(batch)
			w.(http.Flusher).Flush()
		}
		if l.chat {
			io.WriteString(w, "data: [DONE]\n\n")
		}
	}))
	r.Cleanup(upstream.Close)
	if !l.tls {
		upstream.Start()
		return upstream.URL
	}
	upstream.StartTLS()
	roots := filepath.Join(r.TempDir(), "roots.pem")
	require.NoError(r, os.WriteFile(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: upstream.Certificate().Raw}), 0o600))
	r.Setenv("SSL_CERT_FILE", roots)
	return upstream.URL
}

func (l requestLoad) send(t testing.TB, client *http.Client, url string, n int64) {
	if l.chat {
		url += "v1/chat/completions"
	}
	req, _ := http.NewRequest(http.MethodGet, url, nil)
	if l.body != nil {
		req, _ = http.NewRequest(http.MethodPost, url, bytes.NewReader(l.body))
	}
	if l.keyed {
		req.Header.Set("Authorization", "Bearer one-user")
		req.Header.Set("Idempotency-Key", fmt.Sprint("key-", n))
	}
	resp, err := client.Do(req)
	if !assert.NoError(t, err) {
		return
	}
	defer resp.Body.Close()
	size, err := io.Copy(io.Discard, resp.Body)
	assert.NoError(t, err)
	assert.Equal(t, http.StatusOK, resp.StatusCode)
	assert.GreaterOrEqual(t, int(size), max(l.events*eventSize, len(smallJSON)))
}

// measure returns the CPU for a request in microseconds, the database's included.
func (l requestLoad) measure(r *round, s setup) float64 {
	d := s.deploy(r, l.startUpstream(r), 0)
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: requestClients}}
	r.Cleanup(client.CloseIdleConnections)
	var sent atomic.Int64
	sendUpTo := func(total int) {
		var clients sync.WaitGroup
		for range requestClients {
			clients.Go(func() {
				for n := sent.Add(1); n <= int64(total); n = sent.Add(1) {
					l.send(r, client, d.start, n)
				}
			})
		}
		clients.Wait()
		sent.Store(int64(total))
	}
	warm, count := max(l.count/5, requestClients), l.count**requestScale
	sendUpTo(warm)
	processes := slices.Concat(d.relays, d.database)
	before := cpuTime(r, processes)
	sendUpTo(warm + count)
	return float64(cpuTime(r, processes)-before) / 1e3 / float64(count)
}

// BenchmarkRelayRequests prints the CPU that one request costs each setup, and its ratio to the first's.
func BenchmarkRelayRequests(b *testing.B) {
	const inMemory, everywhere = "proxy,memory", "proxy,memory,redis,postgres"
	small, prose, code := []byte(`{"stream":true}`), prompt("A stitch in time saves nine.\n"), prompt("\tif err != nil {\n\t\treturn fmt.Errorf(\"reading: %w\", err)\n\t}\n")
	for _, l := range []requestLoad{
		{name: "prompt-prose", setups: inMemory, count: 200, body: prose, events: 5},
		{name: "prompt-code", setups: inMemory, count: 200, body: code, events: 5},
		{name: "prompt-keyed", setups: inMemory, count: 200, body: prose, keyed: true, events: 5},
		{name: "backlog", setups: inMemory, count: 40, body: small, events: 20_000},
		{name: "backlog-chat", setups: inMemory, count: 40, body: small, chat: true, events: 20_000},
		{name: "get", setups: inMemory, count: 4000},
		{name: "get-tls", setups: inMemory, count: 4000, tls: true},
		{name: "five-events", setups: everywhere, count: 1500, body: small, events: 5},
		{name: "five-events-keyed", setups: everywhere, count: 1500, body: small, keyed: true, events: 5},
	} {
		b.Run(l.name, func(b *testing.B) {
			setups := chooseSetups(b, l.setups)
			rounds := takeTurns(b, setups, l.measure)
			table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
			defer table.Flush()
			fmt.Fprintf(table, "\n%s\tCPU µs\tratio\n", l.name)
			for i, s := range setups {
				fmt.Fprintf(table, "%s\t%.0f\t%.2f\n", s.name, median(rounds[i]), median(rounds[i])/median(rounds[0]))
			}
		})
	}
}
