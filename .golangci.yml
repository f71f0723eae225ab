version: "2"

run:
  build-tags: [interop, chaos]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - lll
    - misspell
    - nilnesserr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    # Each rule lists the only folders of Runnel that a layer may import. Tests are free to import any.
    # internal/app, internal/cli and the root package do the wiring, so only they can import internal/config.
    depguard:
      rules:
        # Helpers know nothing of Runnel.
        base:
          list-mode: lax
          files: ["**/internal/base/**", "!$test"]
          allow:
            - github.com/runnel-dev/runnel/internal/base
          deny:
            - {pkg: github.com/runnel-dev/runnel/, desc: &layers "see the layers in docs/architecture.md"}
        # A program that imports the client must not get the service with it.
        sdk:
          list-mode: lax
          files: ["${base-path}/sdk/go/**", "!$test"]
          allow:
            - github.com/runnel-dev/runnel/internal/base
            - github.com/runnel-dev/runnel/internal/service/bookmark
            - github.com/runnel-dev/runnel/proto/runnel/v1
          deny:
            - {pkg: github.com/runnel-dev/runnel/, desc: *layers}
        # The MCP pool is a library of its own.
        mcppool:
          list-mode: lax
          files: ["**/mcppool/**", "!$test"]
          allow:
            - github.com/runnel-dev/runnel/internal/base
            - github.com/runnel-dev/runnel/mcppool
          deny:
            - {pkg: github.com/runnel-dev/runnel/, desc: *layers}
        # The state machine does no I/O.
        agent:
          list-mode: lax
          files: ["**/internal/agent/**", "!$test"]
          allow:
            - github.com/runnel-dev/runnel/internal/base
            - github.com/runnel-dev/runnel/proto
            - github.com/runnel-dev/runnel/internal/agent
            - github.com/runnel-dev/runnel/internal/model$
          deny:
            - {pkg: github.com/runnel-dev/runnel/, desc: *layers}
            - {pkg: net/http, desc: *layers}
            - {pkg: os$, desc: *layers}
        # Providers know nothing of runs or MCP. A harness also needs the agent's definition.
        model:
          list-mode: lax
          files: ["**/internal/model/**", "!$test"]
          allow:
            - github.com/runnel-dev/runnel/internal/base
            - github.com/runnel-dev/runnel/proto
            - github.com/runnel-dev/runnel/internal/agent$
            - github.com/runnel-dev/runnel/internal/model
          deny:
            - {pkg: github.com/runnel-dev/runnel/, desc: *layers}
        # Tools know nothing of the queue or the worker.
        tool:
          list-mode: lax
          files: ["**/internal/tool/**", "!$test"]
          allow:
            - github.com/runnel-dev/runnel/internal/base
            - github.com/runnel-dev/runnel/proto
            - github.com/runnel-dev/runnel/internal/agent
            - github.com/runnel-dev/runnel/internal/fleet/outage
            - github.com/runnel-dev/runnel/internal/model$
            - github.com/runnel-dev/runnel/internal/tool
            - github.com/runnel-dev/runnel/mcppool
          deny:
            - {pkg: github.com/runnel-dev/runnel/, desc: *layers}
        # The Redis connection does not know what is stored.
        store:
          list-mode: lax
          files: ["**/internal/store/**", "!$test"]
          allow:
            - github.com/runnel-dev/runnel/internal/base
            - github.com/runnel-dev/runnel/internal/store
          deny:
            - {pkg: github.com/runnel-dev/runnel/, desc: *layers}
        # The fleet's shared state is apart from the queue.
        fleet:
          list-mode: lax
          files: ["**/internal/fleet/**", "!$test"]
          allow:
            - github.com/runnel-dev/runnel/internal/base
            - github.com/runnel-dev/runnel/proto
            - github.com/runnel-dev/runnel/internal/fleet
            - github.com/runnel-dev/runnel/internal/model$
            - github.com/runnel-dev/runnel/internal/store$
            - github.com/runnel-dev/runnel/mcppool
          deny:
            - {pkg: github.com/runnel-dev/runnel/, desc: *layers}
        # The queue knows runs only as records.
        queue:
          list-mode: lax
          files: ["${base-path}/queue/**", "!$test"]
          allow:
            - github.com/runnel-dev/runnel/internal/base
            - github.com/runnel-dev/runnel/proto
            - github.com/runnel-dev/runnel/internal/agent/lifecycle
            - github.com/runnel-dev/runnel/internal/agent/runsignal
            - github.com/runnel-dev/runnel/internal/ledger
            - github.com/runnel-dev/runnel/internal/store$
          deny:
            - {pkg: github.com/runnel-dev/runnel/, desc: *layers}
            - {pkg: google.golang.org/grpc, desc: *layers}
        # History knows nothing of Redis or of live runs.
        history:
          list-mode: lax
          files: ["${base-path}/history/**", "!$test"]
          allow:
            - github.com/runnel-dev/runnel/internal/base
            - github.com/runnel-dev/runnel/internal/ledger
            - github.com/runnel-dev/runnel/proto
          deny:
            - {pkg: github.com/runnel-dev/runnel/, desc: *layers}
            - {pkg: github.com/redis, desc: *layers}
        # The storage joins the queue and the history, and knows no Redis command.
        storage:
          list-mode: lax
          files: ["**/internal/storage/**", "!$test"]
          allow:
            - github.com/runnel-dev/runnel/history
            - github.com/runnel-dev/runnel/internal/agent
            - github.com/runnel-dev/runnel/internal/base
            - github.com/runnel-dev/runnel/internal/ledger
            - github.com/runnel-dev/runnel/proto
            - github.com/runnel-dev/runnel/queue
          deny:
            - {pkg: github.com/runnel-dev/runnel/, desc: *layers}
            - {pkg: github.com/redis, desc: *layers}
        # The worker knows no transport and no Redis command.
        worker:
          list-mode: lax
          files: ["${base-path}/worker/**", "!$test"]
          allow:
            - github.com/runnel-dev/runnel/internal/base
            - github.com/runnel-dev/runnel/proto
            - github.com/runnel-dev/runnel/internal/agent
            - github.com/runnel-dev/runnel/internal/ending
            - github.com/runnel-dev/runnel/internal/fleet
            - github.com/runnel-dev/runnel/internal/ledger
            - github.com/runnel-dev/runnel/internal/model
            - github.com/runnel-dev/runnel/internal/tool
            - github.com/runnel-dev/runnel/mcppool
            - github.com/runnel-dev/runnel/history
            - github.com/runnel-dev/runnel/internal/storage
            - github.com/runnel-dev/runnel/queue
          deny:
            - {pkg: github.com/runnel-dev/runnel/, desc: *layers}
            - {pkg: google.golang.org/grpc, desc: *layers}
            - {pkg: github.com/redis, desc: *layers}
        # The service knows no transport, worker or model.
        service:
          list-mode: lax
          files: ["**/internal/service/**", "!$test"]
          allow:
            - github.com/runnel-dev/runnel/internal/base
            - github.com/runnel-dev/runnel/proto
            - github.com/runnel-dev/runnel/internal/agent
            - github.com/runnel-dev/runnel/internal/ending
            - github.com/runnel-dev/runnel/internal/fleet/peers
            - github.com/runnel-dev/runnel/internal/fleet/schedule
            - github.com/runnel-dev/runnel/internal/ledger
            - github.com/runnel-dev/runnel/internal/service
            - github.com/runnel-dev/runnel/history
            - github.com/runnel-dev/runnel/internal/storage
            - github.com/runnel-dev/runnel/queue
          deny:
            - {pkg: github.com/runnel-dev/runnel/, desc: *layers}
            - {pkg: google.golang.org/grpc, desc: *layers}
            - {pkg: github.com/redis, desc: *layers}
        # A protocol only calls the service.
        api:
          list-mode: lax
          files: ["${base-path}/api/**", "!$test"]
          allow:
            - github.com/runnel-dev/runnel/internal/base
            - github.com/runnel-dev/runnel/proto
            - github.com/runnel-dev/runnel/api
            - github.com/runnel-dev/runnel/internal/agent/lifecycle
            - github.com/runnel-dev/runnel/internal/service
            - github.com/runnel-dev/runnel/internal/batchfile
          deny:
            - {pkg: github.com/runnel-dev/runnel/, desc: *layers}
            - {pkg: github.com/redis, desc: *layers}
        # Telemetry only observes.
        telemetry:
          list-mode: lax
          files: ["**/internal/telemetry/**", "!$test"]
          allow:
            - github.com/runnel-dev/runnel/internal/base
            - github.com/runnel-dev/runnel/proto
            - github.com/runnel-dev/runnel/internal/agent
            - github.com/runnel-dev/runnel/internal/model$
            - github.com/runnel-dev/runnel/mcppool
            - github.com/runnel-dev/runnel/queue
            - github.com/runnel-dev/runnel/worker
          deny:
            - {pkg: github.com/runnel-dev/runnel/, desc: *layers}
        # The configuration only makes plain options.
        config:
          list-mode: lax
          files: ["**/internal/config/**", "!$test"]
          allow:
            - github.com/runnel-dev/runnel/internal/base
            - github.com/runnel-dev/runnel/internal/ledger
            - github.com/runnel-dev/runnel/proto
            - github.com/runnel-dev/runnel/internal/agent
            - github.com/runnel-dev/runnel/internal/config
            - github.com/runnel-dev/runnel/internal/fleet/schedule
            - github.com/runnel-dev/runnel/internal/model
            - github.com/runnel-dev/runnel/internal/service$
            - github.com/runnel-dev/runnel/mcppool
          deny:
            - {pkg: github.com/runnel-dev/runnel/, desc: *layers}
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
