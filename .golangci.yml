version: "2"
run:
  build-tags: [external, memory, realhost, vm]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocritic
    - intrange
    - misspell
    - nilnesserr
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
    - wastedassign
  settings:
    errcheck:
      exclude-functions:
        # Progress and results go to a terminal or a pipe; nothing can be done about a failed write.
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    misspell:
      # Tests give this slip as input.
      ignore-rules: [varient]
    nolintlint:
      require-explanation: true
      require-specific: true
formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/lockstep-fleet/lockstep]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
