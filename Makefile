VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
RUNNEL_CHAOS_RUNS ?= 10000

# The race detector needs a C compiler.
RACE = $(if $(and $(filter 1,$(shell go env CGO_ENABLED)),$(shell command -v $$(go env CC))),-race $(UNWATCHED))
# SQLite's engine and the Lua of the in-memory store run many times slower when watched, and each has locks of its own.
UNWATCHED = $(foreach library,modernc.org/sqlite/lib modernc.org/libc/... github.com/yuin/gopher-lua/...,\
	-gcflags=$(library)=-race=false)
# The race detector would only slow these down. The state machine and the batch files start no goroutine, e2e and
# e2e/faults test the built binary, which is not watched, and what e2e/history drives is watched in its own packages.
WITHOUT_RACE := ./internal/agent/... ./internal/batchfile/... ./e2e ./e2e/faults ./e2e/history
WITH_RACE = $(patsubst $(shell go list -m)%,.%,$(filter-out $(shell go list $(WITHOUT_RACE)),$(shell go list ./...)))

# Tools are pinned here, not in go.mod, so that importers of Runnel do not inherit them.
TOOLS := buf protoc-gen-go protoc-gen-go-grpc grpcurl golangci-lint
pin.buf                := github.com/bufbuild/buf/cmd/buf@v1.75.0
pin.protoc-gen-go      := google.golang.org/protobuf/cmd/protoc-gen-go@v1.36.12
pin.protoc-gen-go-grpc := google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2
pin.grpcurl            := github.com/fullstorydev/grpcurl/cmd/grpcurl@v1.9.4
pin.golangci-lint      := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

# Linking a test binary takes seconds, so only the packages that have interop tests are named.
INTEROP_PACKAGES = $(sort $(dir $(shell grep -rl --include='*_test.go' --exclude-dir='.?*' '^func TestInterop' .)))

BIN := .tools/bin
PROTO_TOOLS := tool-buf tool-protoc-gen-go tool-protoc-gen-go-grpc

.PHONY: build test lint generate interop-deps interop chaos chaos-mutants bench dist tools help $(TOOLS:%=tool-%)

build: ## Build bin/runnel
	CGO_ENABLED=0 go build -ldflags "-X main.version=$(VERSION)" -o bin/runnel ./cmd/runnel

test: tool-grpcurl ## Run the tests on real Redis, skipping none for want of a program
	@scripts/need.sh redis-server postgres sqlite3 jq curl ps
	RUNNEL_TEST_ALL=1 go test -timeout 20m $(WITHOUT_RACE)
	RUNNEL_TEST_ALL=1 go test $(RACE) -timeout 20m $(WITH_RACE)
	go test -C bench . ./measure ./drivers/runnel ./wide

lint: tool-golangci-lint $(PROTO_TOOLS) ## Lint and type-check every language; check generated code and go.mod
	@scripts/need.sh shellcheck luacheck
	shellcheck .ci/run scripts/*.sh deploy/*.sh deploy/kubernetes/*.sh
	go run ./scripts/lualint
	$(BIN)/buf lint
	$(BIN)/buf format --diff --exit-code
	scripts/check-generated.sh
	go mod tidy -diff
	go vet -tags interop,chaos ./...
	$(BIN)/golangci-lint run ./...
	cd bench && go mod tidy -diff && go vet ./... && ../$(BIN)/golangci-lint run ./...
	scripts/lint-console.sh
	scripts/lint-clients.sh

generate: $(PROTO_TOOLS) ## Format the .proto files and regenerate their Go, Python and TypeScript code
	$(BIN)/buf format --write
	$(BIN)/buf generate
	sdk/python/generate.sh
	sdk/typescript/generate.sh

interop-deps: ## Install the third-party servers and CLIs that interop tests use
	@scripts/interop-deps.sh

interop: interop-deps tool-grpcurl ## Test against third-party servers, CLIs and a browser
	@scripts/need.sh redis-server chromium jq curl mvn
	RUNNEL_TEST_ALL=1 go test -tags interop -run '^TestInterop' -timeout 30m $(INTEROP_PACKAGES)

chaos: ## Put RUNNEL_CHAOS_RUNS runs through kills, freezes, outages and reloads
	@scripts/need.sh redis-server postgres
	RUNNEL_TEST_ALL=1 RUNNEL_CHAOS_RUNS=$(RUNNEL_CHAOS_RUNS) go test -tags chaos -count 1 -v -timeout 60m -run Chaos ./e2e/chaos

chaos-mutants: ## Show that the chaos test fails when one safeguard at a time is taken out
	@scripts/need.sh redis-server postgres
	RUNNEL_TEST_ALL=1 go test -tags chaos -count 1 -v -timeout 60m -run Mutants ./e2e/chaos

bench: ## Compare Runnel with its peers (Linux); ARGS=-h lists the options
	@go build -C bench -o ../.tools/bench/bench .
	@.tools/bench/bench $(ARGS)

dist: ## Build release archives into dist/
	scripts/dist.sh $(VERSION)

tools: $(TOOLS:%=tool-%) ## Install the pinned tools into .tools/bin

# A Go binary records its module's version, so a changed pin is noticed without stamp files.
$(TOOLS:%=tool-%): tool-%:
	@go version -m $(BIN)/$* 2>/dev/null | awk '$$1 == "mod" { print $$3 }' | grep -qxF $(lastword $(subst @, ,$(pin.$*))) || \
		{ echo "Installing $(pin.$*)"; GOBIN="$(CURDIR)/$(BIN)" go install $(pin.$*); }

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-14s %s\n", $$1, $$2 }' Makefile
