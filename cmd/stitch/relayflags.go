package main

import (
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/stitch/stitch/cmd/stitch/internal/server"
	"github.com/stitch/stitch/internal/wire"
	"github.com/stitch/stitch/relay"
)

// relayFlags are those that only stitch relay has.
type relayFlags struct {
	server.RelayConfig
	store storeFlags
	owner ownerFlags
}

func (f *relayFlags) add(flags *pflag.FlagSet) {
	o := &f.Options
	flags.Func("paths", "relay only requests under these `prefixes`, and pass the others on (default all)", f.Paths.Set)
	flags.Func("answers", "under these `prefixes`, store answers that are no event streams too", f.Answers.Set)
	flags.BoolVar(&f.PreserveHost, "preserve-host", false, "give the upstream the client's Host header")
	f.store.add(flags)
	flags.String("auth-url", "", "ask this `URL` who sent each request, in place of --owner-header")
	flags.StringVar(&f.UserHeader, "auth-user-header", "X-User", "the `name` of the header in which --auth-url names the user")
	f.owner.add(flags, o)
	flags.StringSliceVar(&o.AllowOrigins, "allow-origin", nil, "let pages from these `origins` read, resume and stop streams")
	flags.StringVar(&o.AISDK.Path, "ai-sdk", "", "serve resume and stop routes for the AI SDK's chats at this `path`, such as /api/chat")
	flags.Func("overlap", "the `action` for a second run in one chat: allow, replace or refuse (default allow)", setChoice(&o.Overlap,
		map[string]relay.Overlap{"allow": relay.OverlapAllow, "replace": relay.OverlapReplace, "refuse": relay.OverlapRefuse}))
	flags.String("on-end", "", "POST how each run ended to this `URL` (default $"+onEndVariable+")")
	flags.StringSliceVar(&o.LogHeaders, "log-header", []string{"X-Request-Id", "traceparent"}, "log the request headers with these `names` with each run")
	flags.Func("keep", "the `time` that a finished stream can be read (default 10m)", setPositiveDuration(&o.Keep))
	flags.Func("abandon", "the `time` that a stream runs on with no reader (default 2m)", setPositiveDuration(&o.Abandon))
	flags.Func("max-silence", "the `time` that an upstream may send nothing before its run fails; 0 is no limit (default 30m)", setLimit(&o.MaxSilence))
	flags.Func("stop-grace", "the `time` that a stopped stream's upstream may still write (default 0)", setOptionalDuration(&o.StopGrace))
	flags.Func("max-stream-size", "the largest stream, in `bytes` (default 64M)", setSize(&o.MaxStreamSize))
	flags.Func("max-request-size", "the largest request body, in `bytes` (default 32M)", setSize(&o.MaxRequestSize))
	flags.Func("max-request-memory", "the `bytes` of all request bodies held at once (default 128M, or four of the largest)", setSize(&o.MaxRequestMemory))
	flags.IntVar(&o.MaxPerOwner, "max-per-owner", 1000, "allow each owner `n` running streams")
	flags.Func("terminal-path", "use --terminal-type and --terminal-data only under this `prefix`; may be repeated", f.TerminalPaths.Set)
}

// settle checks the parsed flags, and completes the options but for their store and hooks.
func (f *relayFlags) settle(flags *pflag.FlagSet) error {
	o := &f.Options
	if o.MaxPerOwner < 1 {
		return usagef("--max-per-owner must be at least 1")
	}
	if slices.ContainsFunc(o.AllowOrigins, isNoOrigin) {
		return usagef("--allow-origin wants exact origins such as https://app.example.com, with no path and no *")
	}
	if f.TerminalPaths != nil && !flags.Changed("terminal-type") && !flags.Changed("terminal-data") {
		return usagef("--terminal-path needs --terminal-type or --terminal-data")
	}
	if err := f.owner.settle(flags, o); err != nil {
		return err
	}
	for _, settle := range []func(*pflag.FlagSet) error{f.settleChat, f.settleHooks, f.settleLog, f.store.settle} {
		if err := settle(flags); err != nil {
			return err
		}
	}
	return nil
}

func (f *relayFlags) settleChat(flags *pflag.FlagSet) error {
	if !flags.Changed("ai-sdk") {
		if f.Options.Overlap != relay.OverlapAllow {
			return usagef("--overlap needs --ai-sdk, which gives runs their names")
		}
		return nil
	}
	chat := &f.Options.AISDK
	chat.Path = strings.TrimSpace(chat.Path)
	if !strings.HasPrefix(chat.Path, "/") || strings.ContainsAny(chat.Path, "?#") {
		return usagef("--ai-sdk wants the path that chats are posted to, such as /api/chat")
	}
	return nil
}

func (f *relayFlags) settleHooks(flags *pflag.FlagSet) (err error) {
	if f.OnEnd, err = optionalURL(flags, "on-end"); err != nil {
		return err
	}
	if f.AuthURL, err = optionalURL(flags, "auth-url"); err != nil {
		return err
	}
	f.UserHeader = strings.TrimSpace(f.UserHeader)
	switch {
	case f.AuthURL == nil && flags.Changed("auth-user-header"):
		return usagef("--auth-user-header needs --auth-url")
	case f.AuthURL == nil:
	case flags.Changed("owner-header") || flags.Changed("owner-cookie"):
		return usagef("--auth-url names the owner, so it takes no --owner-header or --owner-cookie")
	case f.AuthURL.User != nil:
		return usagef("--auth-url takes no user or password: it is sent each client's own")
	case !token.MatchString(f.UserHeader):
		return usagef("--auth-user-header wants the name of one header, with no value")
	}
	return nil
}

// optionalURL parses a flag's text, which pflag would quote if it refused it.
func optionalURL(flags *pflag.FlagSet, name string) (*url.URL, error) {
	if !flags.Changed(name) {
		return nil, nil
	}
	u, err := parseURL(flags.Lookup(name).Value.String())
	if err != nil {
		return nil, usagef("--%s: %v", name, err)
	}
	return u, nil
}

func (f *relayFlags) settleLog(flags *pflag.FlagSet) error {
	names, err := headerNames("--log-header", f.Options.LogHeaders)
	secret := slices.Concat(relay.CredentialHeaders(), f.owner.Headers, []string{"Cookie", "Proxy-Authorization", "Last-Event-Id", wire.StreamHeader})
	for _, name := range names {
		if slices.Contains(secret, name) && flags.Changed("log-header") {
			return usagef("--log-header: %s holds a credential, and is not logged", name)
		}
	}
	f.Options.LogHeaders = slices.DeleteFunc(names, func(name string) bool { return slices.Contains(secret, name) })
	return err
}

// isNoOrigin reports whether no browser could send text as an Origin, letter case and a last slash aside.
func isNoOrigin(text string) bool {
	text = strings.TrimSuffix(strings.TrimSpace(text), "/")
	u, err := url.Parse(text)
	return err != nil || u.Host == "" || strings.Contains(u.Host, "*") || !strings.EqualFold(text, u.Scheme+"://"+u.Host)
}
