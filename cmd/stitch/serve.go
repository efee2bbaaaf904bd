package main

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"
)

// closingTime is how long open responses get to finish once a server is to stop.
const closingTime = 2 * time.Second

// siteFlags are those of the commands that serve.
type siteFlags struct {
	to, listen string
	upstream   *url.URL
}

func (f *siteFlags) add(flags *pflag.FlagSet, listen string) {
	flags.StringVar(&f.to, "to", "", "the upstream's base `URL`")
	flags.StringVar(&f.listen, "listen", listen, "the `address` to listen on; a port alone means loopback")
}

func (f *siteFlags) parse(flags *pflag.FlagSet, args []string, help string, c *console) (err error) {
	if err := parse(flags, args, help, c); err != nil {
		return err
	}
	if f.to == "" || flags.NArg() > 0 {
		return usagef("%s takes its upstream as --to URL, and no other argument", flags.Name())
	}
	if f.upstream, err = parseURL(f.to); err != nil {
		return err
	}
	if f.upstream.User != nil {
		return usagef("--to takes no user or password: each client sends its own")
	}
	// Only an address that is spelled out opens the server to other machines.
	if port := strings.TrimPrefix(f.listen, ":"); !strings.Contains(port, ":") {
		f.listen = "127.0.0.1:" + port
	}
	if _, port, err := net.SplitHostPort(f.listen); err != nil || port == "" || strings.Trim(port, "0123456789") != "" {
		return usagef("--listen wants a port, or host:port")
	}
	return nil
}

// serve runs until Ctrl-C or SIGTERM, and then goes on serving while it calls drain.
func (f *siteFlags) serve(ctx context.Context, handler http.Handler, drain func() error, c *console) error {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM)
	defer stop()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", f.listen)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute, ErrorLog: log.New(c, "", 0)}
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	c.say(fmt.Sprintf("listening on http://%s for %s://%s", listener.Addr(), f.upstream.Scheme, f.upstream.Host))

	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	stop() // a second signal kills
	err = drain()
	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), closingTime)
	defer cancel()
	_ = server.Shutdown(closing) // what is still open then is broken, and so does not look complete
	return err
}

// newLogger writes the library's entries as messages, which have their own prefix and no time.
func newLogger(c *console) *slog.Logger {
	return slog.New(slog.NewTextHandler(c, &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		switch a.Key {
		case slog.TimeKey:
			return slog.Attr{}
		case slog.MessageKey:
			return slog.String(a.Key, strings.TrimPrefix(a.Value.String(), "stitch: "))
		}
		return a
	}}))
}
