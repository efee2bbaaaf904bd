version: "2"

linters:
  default: standard
  enable:
    - copyloopvar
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
      # The path is fixed. A guide quotes this file, so it has no nolint comment.
      - path: examples/restart/save\.go
        linters: [gosec]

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
