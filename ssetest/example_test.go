package ssetest_test

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stitch/stitch/protocol"
	"github.com/stitch/stitch/ssetest"
	"github.com/stitch/stitch/transport"
)

// readStream stands for the client under test.
func readStream(client *http.Client, url string) (string, error) {
	resp, err := transport.Wrap(client, transport.Policy{Delay: time.Nanosecond}).Get(url)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return string(text), err
}

func TestMyClientSurvivesAnyCut(t *testing.T) {
	script := ssetest.Script{Events: ssetest.Numbered(3)}
	for _, cut := range []ssetest.Cut{ssetest.Destroy, ssetest.End} {
		ssetest.EveryCut(t, script, cut, func(s *ssetest.Server) (string, error) {
			return readStream(s.Client(), s.URL) // your code
		})
	}
}

// askModel stands for a client whose answers cannot resume.
func askModel(client *http.Client, url string) (string, error) {
	policy := transport.Policy{Rules: transport.Rules{Terminal: protocol.TerminalData("[DONE]")}}
	resp, err := transport.Wrap(client, policy).Post(url, "application/json", nil)
	if err != nil {
		return "", err
	}
	var answer string
	for m, err := range transport.Events(resp) {
		if err != nil {
			return "", err
		}
		answer += m.Data
	}
	return answer, nil
}

func TestMyClientNoticesAnyCut(t *testing.T) {
	script := ssetest.Script{Events: []ssetest.Event{{Data: "Hello"}, {Data: "[DONE]"}}}
	ssetest.EveryCutWholeOrError(t, script, ssetest.End, func(s *ssetest.Server) (string, error) {
		return askModel(s.Client(), s.URL) // your code
	})
}

func ExampleNewServer() {
	server := ssetest.NewServer(ssetest.Script{
		Events: ssetest.Numbered(3),
		Faults: []ssetest.Fault{{Cut: ssetest.Destroy, At: 36}},
	})
	defer server.Close()

	resp, err := server.Client().Get(server.URL)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	lines := bufio.NewScanner(resp.Body)
	for lines.Scan() {
		fmt.Println(lines.Text())
	}
	fmt.Println(lines.Err())
	// Output:
	// id: 1
	// data: event 1
	//
	// id: 2
	// data: eve
	// unexpected EOF
}

// A Fault can also answer in place of the stream, as a server does during a deploy.
func ExampleFault() {
	server := ssetest.NewServer(ssetest.Script{
		Events: ssetest.Numbered(2),
		Faults: []ssetest.Fault{{Cut: ssetest.Destroy, At: 30}, {Status: http.StatusGone}},
	})
	defer server.Close()

	text, err := readStream(server.Client(), server.URL)
	fmt.Printf("%q %v\n", text, errors.Is(err, transport.ErrExpired))
	// Output: "id: 1\ndata: event 1\n\n" true
}
