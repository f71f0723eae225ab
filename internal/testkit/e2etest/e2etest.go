// Package e2etest runs the real runnel binary for black-box tests.
//
//	project := e2etest.New(t, yaml)
//	server := project.Serve("--redis", redistest.Start(t).URL())
//	answer := server.Run("run", "--agent", "support", "Hello").OK()
//	server.Kill()
//	server.Restart()
//
// Every process is killed when its test ends.
package e2etest

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/base/proc"
	"github.com/runnel-dev/runnel/internal/testkit"
)

// Project is a folder in which runnel is run.
type Project struct {
	Dir string
	// Env has NAME=value entries, which are added to a minimal environment. That environment has none of the
	// developer's own keys and no RUNNEL_SERVER, and keeps cloud libraries from looking for credentials.
	Env []string
	// Binary replaces the one that is built from this tree.
	Binary string

	t testing.TB
}

// New makes a project whose runnel.yaml contains config. It has no such file if config is empty.
func New(t testing.TB, config string) *Project {
	t.Helper()
	p := &Project{Dir: t.TempDir(), t: t}
	if config != "" {
		p.Write("runnel.yaml", config)
	}
	return p
}

// With returns the same project with more NAME=value entries in its environment.
func (p *Project) With(env ...string) *Project {
	with := *p
	with.Env = slices.Concat(p.Env, env)
	return &with
}

// Write makes or replaces a file in the project, and returns its absolute path.
func (p *Project) Write(name, content string) string {
	p.t.Helper()
	path := filepath.Join(p.Dir, name)
	require.NoError(p.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(p.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// Read returns the content of a file in the project.
func (p *Project) Read(name string) string {
	p.t.Helper()
	content, err := os.ReadFile(filepath.Join(p.Dir, name))
	require.NoError(p.t, err)
	return string(content)
}

// Command prepares runnel with these arguments, for a test that must adjust it before Launch.
func (p *Project) Command(args ...string) *exec.Cmd {
	p.t.Helper()
	if p.Binary != "" {
		return p.Program(p.Binary, args...)
	}
	return p.Program(Binary(p.t), args...)
}

// Program prepares another program, such as grpcurl, in the project's folder and environment.
func (p *Project) Program(path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.Dir = p.Dir
	cmd.Env = slices.Concat(proc.Environ(nil), testkit.NoCloud(), p.Env)
	cmd.SysProcAttr = attributes()
	return cmd
}

// Start starts runnel and does not wait for it.
func (p *Project) Start(args ...string) *Process {
	p.t.Helper()
	return Launch(p.t, p.Command(args...))
}

// Run runs runnel to its end.
func (p *Project) Run(args ...string) Result {
	p.t.Helper()
	return p.Start(args...).Wait()
}

// Pipe is Run with text on standard input.
func (p *Project) Pipe(stdin string, args ...string) Result {
	p.t.Helper()
	cmd := p.Command(args...)
	cmd.Stdin = strings.NewReader(stdin)
	return Launch(p.t, cmd).Wait()
}

// Result is the output and the exit code of a process that has ended.
type Result struct {
	Stdout, Stderr string
	// Code is the exit code, or -1 after a fatal signal.
	Code int

	t testing.TB
}

// OK requires success and returns the standard output.
func (r Result) OK() string {
	r.t.Helper()
	require.Zero(r.t, r.Code, "stdout:\n%s\nstderr:\n%s", r.Stdout, r.Stderr)
	return r.Stdout
}

// Fails requires an exit code, and each of the texts on standard error.
func (r Result) Fails(code int, texts ...string) {
	r.t.Helper()
	require.Equal(r.t, code, r.Code, "stdout:\n%s\nstderr:\n%s", r.Stdout, r.Stderr)
	for _, text := range texts {
		require.Contains(r.t, r.Stderr, text)
	}
}
