//go:build linux

package wide

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/runnel-dev/runnel/bench/measure"
	"github.com/runnel-dev/runnel/internal/store/localredis"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
)

const mib = 1 << 20

// rig is a running service.
type rig struct {
	*apptest.Clients
	front   *e2etest.Server
	servers []*e2etest.Server // the frontend, and then the worker if it is a process of its own
	stores  []*redis.Client
	model   *scriptedModel // nil if the fixture is the model

	// These are set only if the store is private.
	project *e2etest.Project
	dataDir string
}

// serve starts what a plain `runnel serve` starts: one process, its private Redis and its history.
func serve(b *testing.B, config string) *rig { return serveIn(b, config, b.TempDir()) }

// serveIn is serve on a given data folder, with more arguments.
func serveIn(b *testing.B, config, dataDir string, args ...string) *rig {
	testkit.Need(b, "redis-server")
	project := e2etest.New(b, config)
	server := project.Serve(append(args, "--data-dir", dataDir)...)
	b.Cleanup(func() { server.Stop() }) // Stopping it also stops its Redis before the next case.
	for _, child := range server.Descendants() {
		if socket := regexp.MustCompile(`/\S+\.sock`).FindString(child.Command); socket != "" {
			r := newRig([]*redis.Client{connect(b, "unix://"+socket)}, server)
			r.project = project
			r.dataDir = dataDir
			return r
		}
	}
	b.Fatal("the server has no Redis among its children")
	return nil
}

// reload gives a server with a private store another configuration.
func (r *rig) reload(b *testing.B, config string) {
	r.project.Write("runnel.yaml", config)
	require.True(b, r.front.Reload())
}

// awaitMoves waits until every run and every session has left Redis for the history.
func (r *rig) awaitMoves(b *testing.B) {
	testkit.Eventually(b, "Redis has no run and no session", func() bool {
		return len(redistest.RunAndSessionKeys(b, r.stores[0])) == 0
	})
}

func fileSize(b *testing.B, name string) float64 {
	stat, err := os.Stat(name)
	require.NoError(b, err)
	return float64(stat.Size())
}

// serveApart starts a frontend and a worker on one Redis, with no history.
func serveApart(b *testing.B, config string) *rig {
	url, store := newStore(b)
	project := e2etest.New(b, config)
	return newRig([]*redis.Client{store}, project.Serve("--redis", url, "--role", "api"),
		project.Serve("--redis", url, "--role", "worker"))
}

// starter starts a service on a configuration.
type starter func(b *testing.B, config string) *rig

// inBothLayouts runs a case on one process, and on a frontend and a worker.
func inBothLayouts(b *testing.B, run func(*testing.B, starter)) {
	b.Run("all", func(b *testing.B) { run(b, serve) })
	b.Run("apart", func(b *testing.B) { run(b, serveApart) })
}

// serveOn starts one process on the Redis at url, whose nodes are stores.
func serveOn(b *testing.B, config, url string, stores ...*redis.Client) *rig {
	return newRig(stores, e2etest.New(b, config).Serve("--redis", url))
}

func newRig(stores []*redis.Client, servers ...*e2etest.Server) *rig {
	return &rig{Clients: servers[0].Dial(), front: servers[0], servers: servers, stores: stores}
}

// newStore starts a Redis like the private one, which no server owns.
func newStore(b *testing.B) (url string, client *redis.Client) {
	testkit.Need(b, "redis-server")
	store, err := localredis.Start(b.Context(), b.TempDir(), localredis.Options{})
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, store.Close()) })
	return store.URL(), connect(b, store.URL())
}

func connect(b *testing.B, url string) *redis.Client {
	options, err := redis.ParseURL(url)
	require.NoError(b, err)
	options.ReadTimeout = time.Minute
	options.PoolSize = 1
	client := redis.NewClient(options)
	b.Cleanup(func() { _ = client.Close() })
	return client
}

func configure(b *testing.B, store *redis.Client, key, value string) {
	require.NoError(b, store.ConfigSet(b.Context(), key, value).Err())
}

// info sums the numbers of INFO over the stores. A command's line gives its calls, and a database's its keys.
func info(b *testing.B, stores ...*redis.Client) map[string]float64 {
	sums := map[string]float64{}
	for _, store := range stores {
		text, err := store.Info(b.Context(), "all").Result()
		require.NoError(b, err)
		for _, match := range infoLine.FindAllStringSubmatch(text, -1) {
			value, _ := strconv.ParseFloat(match[2], 64) // A version number counts as 0.
			sums[match[1]] += value
		}
	}
	sums["cpu_us"] = 1e6 * (sums["used_cpu_sys"] + sums["used_cpu_user"])
	sums["data_bytes"] = sums["used_memory"] - sums["mem_clients_normal"] - sums["mem_aof_buffer"]
	return sums
}

var infoLine = regexp.MustCompile(`(?m)^(\w+):(?:calls=|keys=)?([\d.]+)`)

// cpu is the time that Runnel's processes have used, without their children. It reads their CPU
// clocks, because the 10 ms ticks of /proc are too coarse for a short case.
func (r *rig) cpu(b *testing.B) (sum time.Duration) {
	for _, server := range r.servers {
		var used unix.Timespec
		clock := int32(^server.Pid()<<3 | 2) // This is how clock_getcpuclockid(3) makes a process's clock ID.
		require.NoError(b, unix.ClockGettime(clock, &used))
		sum += time.Duration(used.Nano())
	}
	return sum
}

// memory returns a server's resident MiB, now and at its peak.
func memory(b *testing.B, server *e2etest.Server) (now, peak float64) {
	process, err := procfs.NewProc(server.Pid())
	require.NoError(b, err)
	status, err := process.NewStatus()
	require.NoError(b, err)
	return float64(status.VmRSS) / mib, float64(status.VmHWM) / mib
}

var buildFixture = sync.OnceValues(func() (string, error) {
	program := filepath.Join(testkit.Root(), ".tools", "bench", "wide-fixture")
	build := exec.Command("go", "build", "-buildvcs=false", "-o", program, "../fixture")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the fixture: %w\n%s", err, out)
	}
	return program, nil
})

// fixture starts the model and the MCP server of `make bench`, and returns a configuration that ends in its agents.
// args are more arguments of the fixture.
func fixture(b *testing.B, args ...string) string {
	program, err := buildFixture()
	require.NoError(b, err)
	project := e2etest.New(b, "")
	address := project.FreeAddr()
	e2etest.Launch(b, project.Program(program, append(args, "-addr", address)...))
	measure.Await(func() error {
		_, err := fetch(b.Context(), http.MethodGet, "http://"+address+"/stats", "", "")
		return err
	})
	return strings.ReplaceAll(`providers:
  fixture: {type: openai-chat, base_url: "http://ADDRESS/v1"}
mcp_servers:
  support: {url: "http://ADDRESS/mcp"}
agents:
  instant: {model: fixture/instant, tools: [support]}
  paced: {model: fixture/paced, tools: [support]}
  asking: {model: fixture/instant, tools: [support], ask: [support__get_order]}
`, "ADDRESS", address)
}
