//go:build interop

package mcppool_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"

	"github.com/runnel-dev/runnel/internal/base/proc"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/mcppool"
)

// npm is a stdio server named "s" from an npm package, kept on loopback.
func npm(t testing.TB, program string, args ...string) mcppool.Server {
	t.Helper()
	return mcppool.Server{
		Name: "s", Command: testkit.Interop(t, "node_modules/.bin/node"), WaitTimeout: patience,
		Env: map[string]string{},
		Args: append([]string{"--require", "./testdata/loopback.cjs", testkit.Interop(t, "node_modules/.bin/"+program)},
			args...),
	}
}

func daemon(t *testing.T, s mcppool.Server) *proc.Process {
	t.Helper()
	process, err := proc.Start(proc.Spec{Command: s.Command, Args: s.Args, Env: proc.Environ(s.Env)})
	require.NoError(t, err)
	t.Cleanup(process.Stop)
	return process
}

func TestInteropFilesystem(t *testing.T) {
	t.Parallel()
	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	for _, tenant := range []string{"a", "b"} {
		require.NoError(t, os.Mkdir(filepath.Join(root, tenant), 0o700))
	}
	pool := newPool(t, npm(t, "mcp-server-filesystem", root+"/${tenant}"), mcppool.WithTenants("a", "b"))
	a := acquire(t, pool, mcppool.Caller{Tenant: "a"})
	b := acquire(t, pool, mcppool.Caller{Tenant: "b"})

	path := fmt.Sprintf(`{"path":%q`, root+"/a/note.txt")
	text(t, a, "write_file", path+`,"content":"héllo"}`)
	require.Equal(t, "héllo", text(t, a, "read_text_file", path+"}"))
	denied, err := try(t, b, "read_text_file", path+"}")
	require.NoError(t, err)
	require.True(t, denied.IsError)

	read, _ := a.Catalog().Lookup("read_text_file")
	write, _ := a.Catalog().Lookup("write_file")
	require.True(t, read.ReadOnly)
	require.False(t, write.ReadOnly)

	require.NoError(t, os.WriteFile(root+"/a/note.txt", []byte(strings.Repeat("x", 50<<20)), 0o600))
	instance := a.Instance()
	_, err = try(t, a, "read_text_file", path+"}")
	require.ErrorIs(t, err, mcppool.ErrTooLarge)
	require.Contains(t, text(t, a, "list_allowed_directories", ""), root)
	require.Equal(t, instance, a.Instance())
}

func TestInteropMemoryLosesNoWrite(t *testing.T) {
	t.Parallel()
	s := npm(t, "mcp-server-memory")
	s.Env["MEMORY_FILE_PATH"] = filepath.Join(t.TempDir(), "memory.jsonl")
	locks := mcppool.WithLockDir(t.TempDir())
	pools := []*mcppool.Pool{newPool(t, s, locks), newPool(t, s, locks)}
	var group errgroup.Group
	for i := range 100 {
		group.Go(func() error {
			_, err := pools[i%2].Call(t.Context(), "s__create_entities",
				fmt.Appendf(nil, `{"entities":[{"name":"fact %d","entityType":"fact","observations":[]}]}`, i))
			return err
		})
	}
	require.NoError(t, group.Wait())
	require.EqualValues(t, 100, gjson.Get(text(t, connect(t, s), "read_graph", ""), "entities.#").Int())
}

func TestInteropFetch(t *testing.T) {
	t.Parallel()
	page := listen(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html")
		_, _ = io.WriteString(w, "<html><title>Hours</title><body><p>Open from nine to five.</p></body></html>")
	}))
	require.Contains(t, text(t, connect(t, npm(t, "fetch-mcp")), "fetch_url", fmt.Sprintf(`{"url":%q}`, page.URL)),
		"Open from nine to five.")
}

// everything returns the settings of server-everything and, unless it runs over
// stdio, how to start it.
func everything(t *testing.T, mode, path string) (mcppool.Server, func() *proc.Process) {
	s := npm(t, "mcp-server-everything", mode)
	if mode == "stdio" {
		return s, func() *proc.Process { return nil }
	}
	port := fmt.Sprint(testkit.FreePort(t))
	s.Env["PORT"] = port
	return mcppool.Server{Name: "s", URL: "http://127.0.0.1:" + port + path, WaitTimeout: patience},
		func() *proc.Process { return daemon(t, s) }
}

func TestInteropEverything(t *testing.T) {
	t.Parallel()
	for mode, path := range map[string]string{"stdio": "", "streamableHttp": "/mcp", "sse": "/sse"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s, start := everything(t, mode, path)
			start()
			lease := connect(t, s)
			require.Equal(t, "Echo: hi", text(t, lease, "echo", `{"message":"hi"}`))
			require.Contains(t, text(t, lease, "get-resource-links", `{"count":1}`), "[resource link demo://")
			require.Contains(t, text(t, lease, "get-resource-reference", ""), "[resource demo://")

			image, err := try(t, lease, "get-tiny-image", "")
			require.NoError(t, err)
			require.Equal(t, "image/png", http.DetectContentType(image.Media[0].Data))
			weather, err := try(t, lease, "get-structured-content", `{"location":"Chicago"}`)
			require.NoError(t, err)
			require.True(t, gjson.GetBytes(weather.Raw, "structuredContent.temperature").Exists())

			var steps []float64
			_, err = lease.Call(t.Context(), mcppool.Call{
				Tool: "trigger-long-running-operation", Arguments: json.RawMessage(`{"duration":0.3,"steps":3}`),
				OnProgress: func(p mcppool.Progress) { steps = append(steps, p.Progress) },
			})
			require.NoError(t, err)
			require.Equal(t, []float64{1, 2, 3}, steps)

			if mode == "sse" {
				return
			}
			const ask = "trigger-elicitation-request"
			testkit.Eventually(t, "the server offers "+ask, func() bool {
				_, ok := lease.Catalog().Lookup(ask)
				return ok
			})
			answered, err := lease.Call(t.Context(),
				mcppool.Call{Tool: ask, OnInput: func(context.Context, mcppool.InputRequest) (json.RawMessage, error) {
					return json.RawMessage(`{"action":"accept","content":{"name":"Ann"}}`), nil
				}})
			require.NoError(t, err)
			require.Contains(t, answered.Text, "Name: Ann")
		})
	}
}

func TestInteropEverythingRestarts(t *testing.T) {
	t.Parallel()
	s, start := everything(t, "streamableHttp", "/mcp")
	first := start()
	lease := connect(t, s)
	instance := lease.Instance()
	first.Stop()
	start()
	connect(t, s) // Waits for the new process, so that the old session reaches it.
	require.Equal(t, "Echo: again", text(t, lease, "echo", `{"message":"again"}`))
	require.NotEqual(t, instance, lease.Instance())
}

// This test needs no outside server. It is among the interop tests because it takes the 10 seconds that an
// optional server gets to start.
func TestInteropOptionalServerThatHangs(t *testing.T) {
	t.Parallel()
	s := child("faulty", "mute")
	s.Optional = true
	s.ConnectTimeout = time.Hour
	s.WaitTimeout = time.Hour
	_, err := warmPool(t, s).Acquire(t.Context(), "s", mcppool.Caller{})
	require.ErrorContains(t, err, "waited 0s: it has not finished starting")
}

func TestInteropPython(t *testing.T) {
	t.Parallel()
	for _, transport := range []string{"stdio", "http"} {
		for pinned, agreed := range map[string]string{"": modern, legacy: legacy} {
			t.Run(transport+" "+agreed, func(t *testing.T) {
				t.Parallel()
				s := mcppool.Server{
					Name:    "s",
					Command: testkit.Interop(t, "venv/bin/python"),
					Args:    []string{"testdata/server.py"},
				}
				if transport == "http" {
					port := fmt.Sprint(testkit.FreePort(t))
					s.Args = append(s.Args, port)
					daemon(t, s)
					s = mcppool.Server{Name: "s", URL: "http://127.0.0.1:" + port + "/mcp"}
				}
				s.Protocol = pinned
				s.WaitTimeout = patience
				pool := newPool(t, s)
				lease := acquire(t, pool, mcppool.Caller{})
				require.Equal(t, agreed, pool.Status()[0].Protocol)

				var reports []mcppool.Progress
				result, err := lease.Call(t.Context(), mcppool.Call{
					Tool: "successor", Arguments: json.RawMessage(`{"n":9007199254740992}`),
					OnProgress: func(p mcppool.Progress) { reports = append(reports, p) },
				})
				require.NoError(t, err)
				require.Equal(t, "9007199254740993", gjson.GetBytes(result.Raw, "structuredContent.result").Raw)
				require.Equal(t, []mcppool.Progress{{Progress: 1, Total: 2, Message: "halfway"}}, reports)

				refused, err := try(t, lease, "refuse", "")
				require.NoError(t, err)
				require.True(t, refused.IsError)
				require.Contains(t, refused.Text, "not today")
			})
		}
	}
}

// A Python server that is slow to start settles on the newest revision when it reads the probe, and then refuses
// the initialize that was sent after it. The sleep is that slow start: the probe times out after 5 seconds.
func TestInteropSlowPython(t *testing.T) {
	t.Parallel()
	lease := connect(t, mcppool.Server{
		Name: "s", Command: "sh", WaitTimeout: patience,
		Args: []string{"-c", `sleep 5.5; exec "$0" testdata/server.py`, testkit.Interop(t, "venv/bin/python")},
	})
	require.Equal(t, "2", text(t, lease, "successor", `{"n":1}`))
}

// BenchmarkFirstResult times a new run's way to its first tool result from
// server-memory with scope run. Give it a count, such as -benchtime 20x.
func BenchmarkFirstResult(b *testing.B) {
	for name, spares := range map[string]int{"spare": 1, "cold": -1} {
		b.Run(name, func(b *testing.B) {
			s := npm(b, "mcp-server-memory")
			s.Scope = mcppool.ScopeRun
			s.Spares = spares
			s.Env["MEMORY_FILE_PATH"] = filepath.Join(b.TempDir(), "memory.jsonl")
			pool := newPool(b, s)
			for run := 0; b.Loop(); run++ {
				b.StopTimer()
				testkit.Eventually(b, "the pool is at rest", func() bool {
					return pool.Status()[0].Spares == max(spares, 0)
				})
				// The last run's process must not exit during the measurement, and the pool does not say when it has.
				time.Sleep(100 * time.Millisecond)
				b.StartTimer()

				owner := mcppool.Caller{Run: fmt.Sprint(run)}
				lease, err := pool.Acquire(b.Context(), "s", owner)
				require.NoError(b, err)
				text(b, lease, "read_graph", "")
				lease.Release()
				pool.EndRun(owner)
			}
		})
	}
}
