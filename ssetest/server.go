package ssetest

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"
)

// A Server plays a Script on a loopback port.
type Server struct {
	// URL is its base URL, with no trailing slash. Every path is served alike.
	URL string

	script   Script
	server   *http.Server
	client   *http.Client
	stop     context.CancelFunc
	serving  sync.WaitGroup
	planning sync.Mutex

	mu       sync.Mutex
	requests []Request
	sent     []int // bytes of body, for each request
	closed   bool
	latest   time.Time     // when the last request came
	pause    time.Duration // the longest time between two
}

// A Request is one that a Server received.
type Request struct {
	Method string
	URL    *url.URL
	Header http.Header
	Body   []byte
	// Cursor is the one that the script goes by; empty if there was none.
	Cursor string
}

type socketKey struct{}

// NewServer starts a server, which the caller must close. Like
// httptest.NewServer, it panics if it cannot listen.
func NewServer(script Script) *Server {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", "127.0.0.1:0")
	if err != nil {
		panic("ssetest: " + err.Error())
	}
	ctx, stop := context.WithCancel(context.Background())
	s := &Server{URL: "http://" + listener.Addr().String(), script: script, stop: stop}

	sockets, transport := socketListener{Listener: listener}, &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetHTTP1(!script.HTTP2)
	transport.Protocols.SetHTTP2(script.HTTP2)
	transport.Protocols.SetUnencryptedHTTP2(script.HTTP2 && !script.TLS)
	if script.TLS {
		s.URL = "https://" + listener.Addr().String()
		sockets.tls = &tls.Config{Certificates: []tls.Certificate{identity().certificate}}
		if script.HTTP2 {
			sockets.tls.NextProtos = []string{"h2"}
		}
		transport.TLSClientConfig = &tls.Config{RootCAs: identity().roots}
	}
	s.client = &http.Client{Transport: transport}

	s.server = &http.Server{ //nolint:gosec // no timeouts: stalling is what it is for
		Handler:     http.HandlerFunc(s.serve),
		Protocols:   new(http.Protocols),
		ErrorLog:    log.New(io.Discard, "", 0),
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnContext: func(ctx context.Context, c net.Conn) context.Context {
			return context.WithValue(ctx, socketKey{}, c)
		},
	}
	s.server.Protocols.SetHTTP1(true)
	s.server.Protocols.SetUnencryptedHTTP2(script.HTTP2) // the listener has taken TLS off
	s.serving.Go(func() { _ = s.server.Serve(sockets) })
	return s
}

// Client returns a client that speaks the server's protocol and trusts its certificate.
func (s *Server) Client() *http.Client { return s.client }

// Requests returns the requests so far, in the order in which they came.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

// Close breaks all connections, and waits for their handlers to return.
func (s *Server) Close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	_ = s.server.Close() // fails only if closed already
	s.stop()
	s.serving.Wait()
	s.client.CloseIdleConnections()
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	n, ok := s.record(r, body)
	if !ok {
		panic(http.ErrAbortHandler)
	}
	defer s.serving.Done()

	r.Body = io.NopCloser(bytes.NewReader(body))
	s.planning.Lock()
	fault := s.script.fault(n, r)
	s.planning.Unlock()
	r.Body = io.NopCloser(bytes.NewReader(body))

	maps.Copy(w.Header(), fault.Header.Clone())
	if s.script.CloseDelimited && r.ProtoMajor == 1 {
		w.Header().Set("Transfer-Encoding", "identity")
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	cutting := &cutWriter{ResponseWriter: w, request: r, fault: fault, cancel: cancel, count: func(sent int) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.sent[n] = sent
	}}
	defer cutting.finish()

	if s.script.Gzip && strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		zipped := newGzipWriter(cutting)
		s.script.answer(zipped, r.WithContext(ctx), fault)
		zipped.finish()
		return
	}
	s.script.answer(cutting, r.WithContext(ctx), fault)
}

// record numbers a request, and counts its handler as running. It reports false after Close.
func (s *Server) record(r *http.Request, body []byte) (int, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return 0, false
	}
	s.serving.Add(1)
	if len(s.requests) > 0 {
		s.pause = max(s.pause, time.Since(s.latest))
	}
	s.latest = time.Now()
	u := *r.URL
	s.requests = append(s.requests, Request{r.Method, &u, r.Header.Clone(), body, s.script.cursor(r)})
	s.sent = append(s.sent, 0)
	return len(s.requests) - 1, true
}
