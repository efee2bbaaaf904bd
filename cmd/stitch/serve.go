package main

import (
	"log"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/stitch/stitch/cmd/stitch/internal/server"
)

// defaultDrainDelay outlasts haproxy's default checks: three failures, 2 s apart.
const defaultDrainDelay = 7 * time.Second

// serverFlags are those that proxy and relay share.
type serverFlags struct {
	server.Config
	console  *console
	logLevel slog.Level
}

func newServerFlags(flags *pflag.FlagSet, listen string, c *console) *serverFlags {
	s := &serverFlags{console: c}
	s.Config = server.Config{Drain: time.Minute, DrainDelay: defaultDrainDelay, Version: version(), Messages: log.New(c, "", 0)}
	flags.String("to", "", "the upstream's base `URL`")
	flags.StringVar(&s.Listen, "listen", listen, "the `address` to listen on; a port alone means loopback")
	flags.StringVar(&s.Admin, "admin", "", "serve /healthz, /readyz and /metrics at this `address`; a port alone means loopback")
	flags.Func("log-format", "log in this `format`: text, or json with a line for each stream's end (default text)",
		setChoice(&c.asJSON, map[string]bool{"text": false, "json": true}))
	flags.Func("log-level", "log from this `level` up: debug, info or warn (default info)", setChoice(&s.logLevel, logLevels))
	flags.Func("drain-delay", "with --admin, the `time` that new work is still taken after SIGTERM (default 7s; at most half of --drain)",
		setDuration(&s.DrainDelay))
	return s
}

func (s *serverFlags) parse(flags *pflag.FlagSet, args []string, help string) error {
	if err := parse(flags, args, help+environmentHelp, s.console); err != nil {
		return err
	}
	unknown, err := readEnvironment(flags)
	if err != nil {
		return err
	}
	for _, name := range unknown {
		s.console.warn(name + " is ignored, since it stands for no flag of stitch " + flags.Name())
	}
	s.Log = newLogger(s.console, s.logLevel, flags)
	s.EndLog = s.Log
	if !s.console.asJSON && !flags.Changed("log-level") {
		s.EndLog = newLogger(s.console, slog.LevelWarn, flags) // at a terminal, only an end that is a fault gets a line
	}
	// pflag would quote a value that it refuses, and this one may hold a password.
	to := flags.Lookup("to").Value.String()
	if to == "" || flags.NArg() > 0 {
		return usagef("%s takes its upstream as --to URL, and no other argument", flags.Name())
	}
	s.Upstream, err = parseURL(to)
	if err != nil {
		return err
	}
	if s.Upstream.User != nil {
		return usagef("--to takes no user or password: each client sends its own")
	}
	s.Listen, err = parseAddress("--listen", s.Listen)
	if err != nil || !flags.Changed("admin") {
		return err
	}
	s.Admin, err = parseAddress("--admin", s.Admin)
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
