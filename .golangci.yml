version: "2"

linters:
  default: standard
  enable:
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - gosec
    - misspell
    - nilerr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    # Packages depend one way: protocol, then the internal parts, transport, feed and relay, and last the command.
    depguard:
      rules:
        below-the-transport:
          files: ["${base-path}/protocol/**", "${base-path}/internal/**", "!**/testsupport/**", "!$test"]
          deny:
            - {pkg: github.com/stitch/stitch/transport, desc: hand facts down as values}
            - {pkg: github.com/stitch/stitch/relay, desc: hand facts down as values}
            - {pkg: github.com/stitch/stitch/feed, desc: hand facts down as values}
        the-client:
          files: ["${base-path}/transport/**", "${base-path}/feed/**", "!$test"]
          deny:
            - {pkg: github.com/stitch/stitch/relay, desc: a client knows only the wire}
            - {pkg: github.com/stitch/stitch/internal/store, desc: a client knows only the wire}
        above-the-stores:
          files: ["${base-path}/relay/*.go", "${base-path}/relay/internal/**", "!$test"]
          deny:
            - {pkg: github.com/stitch/stitch/internal/store/, desc: the relay knows only the stores' contract}
        the-product:
          files: ["!**/testsupport/**", "!**/interop/**", "!$test"]
          deny:
            - {pkg: github.com/stitch/stitch/internal/testsupport, desc: it is for tests}
    errcheck:
      # Nothing is lost when one of these fails.
      exclude-functions:
        - (io.Closer).Close
        - (io.ReadCloser).Close
        - (net.Listener).Close
        - (*net/http.Server).Close
        - os.RemoveAll
    gosec:
      # Asking for the URL that a user names, and passing on a handler's bytes, is what Stitch is for.
      excludes: [G704, G705]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # Tests write to connections that they break on purpose, and run programs by name.
      - path: _test\.go
        linters: [errcheck, gosec, errorlint, nilerr, usestdlibvars]

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes: [github.com/stitch/stitch]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
