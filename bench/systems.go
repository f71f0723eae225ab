package main

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/bench/loop"
	"github.com/runnel-dev/runnel/internal/base/proc"
)

// system is something to time. Its driver, in drivers/NAME, knows the ports used here.
type system struct {
	name, title string
	peer        bool // a durable system that Runnel is compared with
	install     func() error
	// server lays out a new directory and says how to run the server on it.
	server func(dir string, opts options) (proc.Spec, error)
	// store is the program that keeps the data.
	store func() string
}

var bareLoop = system{name: "floor", title: "Bare loop (not durable)"}

var systems = []system{
	bareLoop,
	{
		name:    "runnel",
		title:   "Runnel",
		install: installRunnel,
		server:  runnelServer,
		store:   func() string { return "redis-server" },
	},
	{
		name:    "restate",
		title:   "Restate",
		peer:    true,
		install: installRestate,
		server:  restateServer,
		store:   restateProgram,
	},
	{
		name:    "dbos",
		title:   "DBOS",
		peer:    true,
		install: installPostgres,
		server:  postgresServer,
		store:   func() string { return postgresProgram("postgres") },
	},
}

// runnelOptions make variants of Runnel's leg, such as one with authentication and metrics on.
type runnelOptions struct {
	config, key string
	env, args   []string
}

func (o *runnelOptions) register() {
	collect := func(into *[]string) func(string) error {
		return func(value string) error { *into = append(*into, value); return nil }
	}
	flag.Func("runnel-config", "YAML `file` of further top-level keys for Runnel's configuration",
		func(file string) error {
			text, err := os.ReadFile(file)
			o.config += string(text) + "\n"
			return err
		})
	flag.Func("runnel-env", "`NAME=value` for Runnel's environment; repeatable", collect(&o.env))
	flag.Func("runnel-arg", "further `argument` for runnel serve, such as --http=off; repeatable", collect(&o.args))
	flag.StringVar(&o.key, "runnel-key", "", "API key that Runnel's driver presents")
}

const runnelProgram = toolDir + "/server/runnel"

const runnelConfig = `providers:
  fixture: {type: openai-chat, base_url: "` + loop.Fixture + `/v1"}
mcp_servers:
  support: {url: "` + loop.Fixture + `/mcp"}
agents:
  instant: {model: fixture/instant, tools: [support]}
  paced: {model: fixture/paced, tools: [support]}
  long: {model: fixture/long, tools: [support]}
`

func installRunnel() error {
	if err := execute("scripts/need.sh", "redis-server"); err != nil {
		return err
	}
	return execute("env", "CGO_ENABLED=0", "go", "build", "-o", runnelProgram, "./cmd/runnel") // Releases have no cgo.
}

func runnelServer(dir string, opts options) (proc.Spec, error) {
	config := filepath.Join(dir, "runnel.yaml")
	args := []string{
		"serve", "--config", config, "--data-dir", filepath.Join(dir, "data"),
		"--listen", "127.0.0.1:18070", "--http", "127.0.0.1:18077",
	}
	spec := proc.Spec{Command: runnelProgram, Args: append(args, opts.runnel.args...), Env: opts.runnel.env}
	return spec, os.WriteFile(config, []byte(runnelConfig+opts.runnel.config), 0o600)
}

const (
	restateVersion = "1.8.1"
	restateDir     = toolDir + "/restate-" + restateVersion
)

// Four partitions suit a small machine better than Restate's default of 24.
const restateConfig = `base-dir = %q
bind-ip = "127.0.0.1"
listen-mode = "tcp"
advertised-host = "127.0.0.1"
disable-telemetry = true
default-num-partitions = 4
[ingress]
bind-port = 18180
[admin]
bind-port = 18170
`

// restateProgram is the native binary, so that no Node launcher is counted against Restate.
func restateProgram() string {
	arch := strings.Replace(runtime.GOARCH, "amd64", "x64", 1)
	return restateDir + "/node_modules/@restatedev/restate-server-linux-" + arch + "/bin/restate-server"
}

func installRestate() error {
	if _, err := os.Stat(restateProgram()); err == nil {
		return nil
	}
	if err := execute("scripts/need.sh", "npm"); err != nil {
		return err
	}
	return execute("npm", "install", "--prefix", restateDir, "--no-save", "--ignore-scripts", "--no-audit", "--no-fund",
		"@restatedev/restate-server@"+restateVersion)
}

func restateServer(dir string, _ options) (proc.Spec, error) {
	config := filepath.Join(dir, "restate.toml")
	spec := proc.Spec{Command: restateProgram(), Args: []string{"--config-file", config}}
	return spec, os.WriteFile(config, fmt.Appendf(nil, restateConfig, filepath.Join(dir, "data")), 0o600)
}

func installPostgres() error { return execute("scripts/need.sh", "postgres") }

// postgresProgram also looks where Debian keeps Postgres, off PATH.
func postgresProgram(name string) string {
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + name) // The pattern is valid.
	if _, err := exec.LookPath(name); err != nil && len(debian) > 0 {
		return slices.Max(debian)
	}
	return name
}

// postgresServer keeps Postgres's defaults, which sync every commit.
func postgresServer(dir string, _ options) (proc.Spec, error) {
	var launcher []string
	if os.Geteuid() == 0 { // Postgres refuses to run as root
		const nobody = 65534
		launcher = []string{"setpriv", fmt.Sprint("--reuid=", nobody), fmt.Sprint("--regid=", nobody), "--clear-groups"}
		if err := os.Chown(dir, nobody, nobody); err != nil {
			return proc.Spec{}, err
		}
	}
	command := func(name string, args ...string) proc.Spec {
		line := slices.Concat(launcher, []string{postgresProgram(name), "-D", "data"}, args)
		return proc.Spec{Command: line[0], Args: line[1:], Dir: dir}
	}
	spec := command("initdb", "--username", "postgres", "--auth", "trust", "--no-locale", "--encoding", "UTF8")
	initdb, err := start(spec)
	if err != nil {
		return proc.Spec{}, err
	}
	defer initdb.Stop()
	if initdb.Wait() != nil {
		return proc.Spec{}, failure("initdb", initdb)
	}
	return command("postgres", "-h", "127.0.0.1", "-p", "18432", "-k", ""), nil
}
