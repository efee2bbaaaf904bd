// Package server holds the two servers of the stitch command, the proxy and the relay:
// how they forward requests, what they log and count, and how they stop.
package server

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os/signal"
	"syscall"
	"time"

	"github.com/stitch/stitch/internal/nowait"
	"github.com/stitch/stitch/relay"
)

const (
	// lastWriteTime lets the readers of streams that outlasted the drain take what was stored.
	lastWriteTime = 250 * time.Millisecond
	// passingTime is what requests outside --paths get, once all else has finished.
	passingTime = 2 * time.Second
)

var errReadersCut = errors.New("some responses outlasted --drain, and were cut off")

// Config is what the proxy and the relay have in common.
type Config struct {
	Upstream *url.URL
	// Listen is the address for clients, and Admin that for probes and metrics, or empty.
	Listen, Admin string
	// Drain bounds a stop. With Admin, new work is still taken for its first DrainDelay.
	Drain, DrainDelay time.Duration
	// Version is shown in the metrics.
	Version string

	// Messages are for whoever started the server, at any log level.
	Messages *log.Logger
	// EndLog gets the line for each stream's end, and Log all others.
	Log, EndLog *slog.Logger
}

// A server listens, and drains when it is told to stop.
type server struct {
	Config
	health  health
	metrics *metrics
	runs    func() []relay.RunInfo // nil for a proxy
	open    openRequests
}

func newServer(c Config) *server {
	s := &server{Config: c}
	s.metrics = newMetrics(c.Version, &s.health, &s.open.all)
	return s
}

// serve runs until Ctrl-C or SIGTERM, and then drains. finishStreams waits for
// the work that has outlived its connection, and says what of it was lost.
func (s *server) serve(interrupt context.Context, handler http.Handler, finishStreams func(context.Context) error) error {
	signalled, stopSignals := signal.NotifyContext(interrupt, syscall.SIGTERM)
	defer stopSignals()

	failed := make(chan error, 2)
	public, address, err := s.start(s.Listen, s.track(resetOnAbort(handler)), failed)
	if err != nil {
		return err
	}
	defer public.Close()
	s.Messages.Printf("listening on http://%s for %s://%s", address, s.Upstream.Scheme, s.Upstream.Host)
	if s.Admin != "" {
		admin, address, err := s.start(s.Admin, adminHandler(&s.health, s.metrics, s.runs), failed)
		if err != nil {
			return err
		}
		defer admin.Close()
		s.Messages.Printf("admin on http://%s", address)
	}

	select {
	case err := <-failed:
		return err
	case <-signalled.Done():
	}
	stopSignals() // a second signal kills
	deadline, cancel := context.WithTimeout(context.WithoutCancel(interrupt), s.Drain)
	defer cancel()
	s.health.draining.Store(true)
	s.Messages.Print("draining")
	if s.Admin != "" {
		select {
		case <-time.After(min(s.DrainDelay, s.Drain/2)):
		case <-interrupt.Done(): // Ctrl-C comes from a person, with no balancer to wait for
		}
	}
	return s.finish(deadline, public, finishStreams)
}

func (s *server) start(address string, handler http.Handler, failed chan<- error) (*http.Server, net.Addr, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, nil, err
	}
	server := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 30 * time.Second,
		IdleTimeout:       2 * time.Minute,
		ConnContext:       nowait.ConnContext,
		ErrorLog:          s.Messages,
	}
	go func() { failed <- server.Serve(nowait.Listener{Listener: listener}) }()
	return server, listener.Addr(), nil
}

// finish waits for streams, while they can still be resumed here, and then for their readers.
func (s *server) finish(deadline context.Context, public *http.Server, finishStreams func(context.Context) error) error {
	lost := finishStreams(deadline)
	deadline, cancel := orLittleMore(deadline, lastWriteTime)
	defer cancel()
	listening, stop := context.WithCancel(deadline)
	defer stop()
	go func() {
		defer stop()
		awaitZero(listening, s.open.own)
		moment, cancel := context.WithTimeout(listening, passingTime)
		defer cancel()
		awaitZero(moment, s.open.ordinary.Load)
		awaitZero(listening, s.open.own)
		time.Sleep(lastWriteTime) // net/http writes the end of a response after its handler has returned
	}()
	// Shutdown's error would also count a connection that has sent no request.
	_ = public.Shutdown(listening)
	if s.open.own() > 0 {
		return joinLosses(lost, errReadersCut)
	}
	return lost
}

// joinLosses is errors.Join for a message of one line.
func joinLosses(first, second error) error {
	if first == nil {
		return second
	}
	return fmt.Errorf("%w; %w", first, second)
}

// orLittleMore returns the deadline, or one that is a little later if it has passed.
func orLittleMore(deadline context.Context, little time.Duration) (context.Context, context.CancelFunc) {
	if deadline.Err() == nil {
		return deadline, func() {}
	}
	return context.WithTimeout(context.WithoutCancel(deadline), little)
}

// awaitZero polls, as http.Server.Shutdown does, until the count is zero or ctx ends. It returns the count.
func awaitZero(ctx context.Context, count func() int64) int64 {
	for count() > 0 && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
	return count()
}

// track counts the open requests. During a drain it has each connection closed
// after its answer, so that none is closed later under a new request.
func (s *server) track(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.open.all.Add(1)
		defer s.open.all.Add(-1)
		if s.health.draining.Load() && r.Header.Get("Upgrade") == "" {
			w.Header().Set("Connection", "close")
		}
		next.ServeHTTP(w, r)
	})
}
