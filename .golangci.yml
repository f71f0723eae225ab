version: "2"

run:
  build-tags: [interop, chaos]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - misspell
    - nilnesserr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    lll:
      line-length: 120
      tab-width: 4
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,*testing.B,testing.TB"}]
        - name: context-keys-type
        - name: dot-imports
        - name: error-return
        - name: errorf
        - name: exported
          arguments: [disableStutteringCheck]
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-equal
        - name: unreachable-code
        - name: var-naming
          arguments: [[], [], [{skipPackageNameChecks: true}]]
  exclusions:
    presets: [std-error-handling]
    rules:
      # Test helpers close a response in t.Cleanup, which bodyclose cannot see.
      - {path: _test\.go, linters: [bodyclose]}

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/runnel-dev/runnel]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
