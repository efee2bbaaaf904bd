package deploy

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/transport"
)

// A model is an upstream that cannot resume, and bills for every request.
// Its answers are no known API's, so only the relay can tell whole from partial.
type model struct {
	url   string
	words int
	pace  time.Duration // before the headers, and before each word
	// last, if set, holds each answer's last word back until it is closed.
	last chan struct{}

	mu       sync.Mutex
	furthest int              // the most words that an answer has had
	runs     map[string][]run // by key
}

// A run is one request to the model.
type run struct {
	via   string // the first part of its path, by which a test can tell relays apart
	began time.Time
}

func startModel(t *testing.T, m *model) *model {
	m.runs = map[string][]run{}
	m.url = "http://" + startHandler(t, m.ServeHTTP)
	return m
}

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	key := string(body)
	m.mu.Lock()
	m.runs[key] = append(m.runs[key], run{via: strings.Split(r.URL.Path, "/")[1], began: time.Now()})
	m.mu.Unlock()

	time.Sleep(m.pace)
	w.Header().Set("Content-Type", "text/event-stream")
	for n, word := range m.answer(key) {
		if m.last != nil && n == m.words-1 {
			select {
			case <-m.last:
			case <-r.Context().Done():
			}
		}
		m.mu.Lock()
		m.furthest = max(m.furthest, n+1)
		m.mu.Unlock()
		fmt.Fprintf(w, "data: %s\n\n", word)
		if http.NewResponseController(w).Flush() != nil {
			return
		}
		time.Sleep(m.pace)
	}
}

func (m *model) answer(key string) []string {
	words := make([]string, m.words)
	for n := range words {
		words[n] = fmt.Sprint(key, " word ", n)
	}
	return words
}

func (m *model) mostWords() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.furthest
}

func (m *model) runsOf(key string) []run {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Clone(m.runs[key])
}

// newClient returns the README's client, with connections of its own.
func newClient(t *testing.T) *http.Client { return newClientOver(t, func(*http.Response) {}) }

// newClientOver shows every answer to see, those to reconnects too.
func newClientOver(t *testing.T, see func(*http.Response)) *http.Client {
	base := &watchedTransport{see: see}
	t.Cleanup(base.CloseIdleConnections)
	return transport.Wrap(&http.Client{Transport: base}, transport.Policy{Protocols: protocol.All()})
}

type watchedTransport struct {
	http.Transport
	see func(*http.Response)
}

func (w *watchedTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	resp, err := w.Transport.RoundTrip(r)
	if err == nil {
		w.see(resp)
	}
	return resp, err
}

// A refusal is an answer that is no stream.
type refusal struct {
	status int
	text   string
}

func (r refusal) Error() string { return fmt.Sprint("refused with ", r.status, ": ", r.text) }

// ask sends one request for the answer with this key, and returns its stream.
func ask(ctx context.Context, client *http.Client, addr, key string) (io.ReadCloser, error) {
	// A body that cannot be had again keeps net/http from hiding a failure by sending it twice.
	req, _ := http.NewRequestWithContext(ctx, "POST", "http://"+addr+"/generate", io.NopCloser(strings.NewReader(key)))
	req.ContentLength = int64(len(key))
	req.Header.Set("Authorization", "Bearer one-user")
	req.Header.Set("Idempotency-Key", key)
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		defer resp.Body.Close()
		text, _ := io.ReadAll(resp.Body)
		return nil, refusal{resp.StatusCode, strings.TrimSpace(string(text))}
	}
	return resp.Body, nil
}

// readData returns the data of a stream's events, and closes it.
func readData(body io.ReadCloser) ([]string, error) { return readCounting(body, new(atomic.Int32)) }

// readCounting is readData, and counts the events as they come.
func readCounting(body io.ReadCloser, count *atomic.Int32) ([]string, error) {
	defer body.Close()
	data := []string{}
	lines := bufio.NewScanner(body)
	for lines.Scan() {
		if text, ok := strings.CutPrefix(lines.Text(), "data: "); ok {
			data = append(data, text)
			count.Add(1)
		}
	}
	return data, lines.Err()
}

func isPartial(err error) bool {
	_, ok := errors.AsType[*transport.Error](err)
	return ok
}
