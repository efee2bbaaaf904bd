package main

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
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"

	"github.com/stitch/stitch/relay"
)

const (
	// defaultDrainDelay outlasts haproxy's default checks: three failures, 2 s apart.
	defaultDrainDelay = 7 * time.Second
	// lastWriteTime lets the readers of streams that outlasted the drain take what was stored.
	lastWriteTime = 250 * time.Millisecond
	// passingTime is what requests outside --paths get, once all else has finished.
	passingTime = 2 * time.Second
)

// The ways in which a drain runs out of time.
var (
	errStreamsCut = errors.New("some streams outlasted --drain, and were left partial")
	errReadersCut = errors.New("some responses outlasted --drain, and were cut off")
)

// A server is what proxy and relay share: their listeners, their log, and how they stop.
type server struct {
	upstream   *url.URL
	listen     string
	admin      string // empty without --admin
	drain      time.Duration
	drainDelay time.Duration

	console  *console
	logLevel slog.Level
	log      *slog.Logger
	endLog   *slog.Logger // for the ends of streams
	health   health
	metrics  *metrics
	runs     func() []relay.RunInfo // nil for a proxy
	open     openRequests
}

// newServer adds the flags of the commands that serve.
func newServer(flags *pflag.FlagSet, listen string, c *console) *server {
	s := &server{listen: listen, drain: time.Minute, drainDelay: defaultDrainDelay, console: c}
	s.metrics = newMetrics(&s.health, &s.open.all)
	flags.String("to", "", "the upstream's base `URL`")
	flags.StringVar(&s.listen, "listen", listen, "the `address` to listen on; a port alone means loopback")
	flags.StringVar(&s.admin, "admin", "", "serve /healthz, /readyz and /metrics at this `address`; a port alone means loopback")
	flags.Func("log-format", "log in this `format`: text, or json with a line for each stream's end (default text)",
		setChoice(&c.asJSON, map[string]bool{"text": false, "json": true}))
	flags.Func("log-level", "log from this `level` up: debug, info or warn (default info)", setChoice(&s.logLevel, logLevels))
	flags.Func("drain-delay", "with --admin, the `time` that new work is still taken after SIGTERM (default 7s; at most half of --drain)",
		setDuration(&s.drainDelay))
	return s
}

func (s *server) parse(flags *pflag.FlagSet, args []string, help string) error {
	if err := parse(flags, args, help, s.console); err != nil {
		return err
	}
	s.log = newLogger(s.console, s.logLevel, flags)
	s.endLog = s.log
	if !s.console.asJSON && !flags.Changed("log-level") {
		s.endLog = newLogger(s.console, slog.LevelWarn, flags) // at a terminal, only an end that is a fault gets a line
	}
	// pflag would quote a value that it refuses, and this one may hold a password.
	to := flags.Lookup("to").Value.String()
	if to == "" || flags.NArg() > 0 {
		return usagef("%s takes its upstream as --to URL, and no other argument", flags.Name())
	}
	var err error
	s.upstream, err = parseURL(to)
	if err != nil {
		return err
	}
	if s.upstream.User != nil {
		return usagef("--to takes no user or password: each client sends its own")
	}
	s.listen, err = parseAddress("--listen", s.listen)
	if err != nil || !flags.Changed("admin") {
		return err
	}
	s.admin, err = parseAddress("--admin", s.admin)
	return err
}

// parseAddress opens a listener to other machines only if its host is spelled out.
func parseAddress(flag, text string) (string, error) {
	address := strings.TrimPrefix(strings.TrimSpace(text), ":")
	if !strings.Contains(address, ":") {
		address = "127.0.0.1:" + address
	}
	_, port, _ := net.SplitHostPort(address) // the port is empty after an error
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return "", usagef("%s wants a port, or host:port", flag)
	}
	return address, nil
}

// serve runs until Ctrl-C or SIGTERM, and then drains. finishStreams waits for
// the work that has outlived its connection.
func (s *server) serve(interrupt context.Context, handler http.Handler, finishStreams func(context.Context) error) error {
	signalled, stopSignals := signal.NotifyContext(interrupt, syscall.SIGTERM)
	defer stopSignals()

	failed := make(chan error, 2)
	public, address, err := s.start(s.listen, s.track(resetOnAbort(handler)), failed)
	if err != nil {
		return err
	}
	defer public.Close()
	s.console.say(fmt.Sprintf("listening on http://%s for %s://%s", address, s.upstream.Scheme, s.upstream.Host))
	if s.admin != "" {
		admin, address, err := s.start(s.admin, adminHandler(&s.health, s.metrics, s.runs), failed)
		if err != nil {
			return err
		}
		defer admin.Close()
		s.console.say(fmt.Sprintf("admin on http://%s", address))
	}

	select {
	case err := <-failed:
		return err
	case <-signalled.Done():
	}
	stopSignals() // a second signal kills
	deadline, cancel := context.WithTimeout(context.WithoutCancel(interrupt), s.drain)
	defer cancel()
	s.health.draining.Store(true)
	s.console.say("draining")
	if s.admin != "" {
		select {
		case <-time.After(min(s.drainDelay, s.drain/2)):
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
		ConnContext:       withConn,
		ErrorLog:          log.New(s.console, "", 0),
	}
	go func() { failed <- server.Serve(listener) }()
	return server, listener.Addr(), nil
}

// finish waits for streams, while they can still be resumed here, and then for their readers.
func (s *server) finish(deadline context.Context, public *http.Server, finishStreams func(context.Context) error) error {
	streamsErr := finishStreams(deadline)
	if deadline.Err() != nil {
		var cancel context.CancelFunc
		deadline, cancel = context.WithTimeout(context.WithoutCancel(deadline), lastWriteTime)
		defer cancel()
	}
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
	switch {
	case streamsErr != nil:
		return errStreamsCut
	case s.open.own() > 0:
		return errReadersCut
	}
	return nil
}

// awaitZero polls, as http.Server.Shutdown does, until the count is zero or ctx ends.
func awaitZero(ctx context.Context, count func() int64) {
	for count() > 0 && ctx.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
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
