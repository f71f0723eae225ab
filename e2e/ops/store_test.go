package ops

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/authtest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func carefulAgent(t *testing.T) string {
	return provider(t, obey) +
		fmt.Sprintf("mcp_servers: {tools: {url: %q}}\nagents: {a: {model: test/m, tools: [tools], ask: [tools]}}\n",
			serve(t, toolsHandler(nil)))
}

// documentedACL returns the rules that docs/operations.md gives to the user runnel.
func documentedACL(t *testing.T) []string {
	match := regexp.MustCompile("ACL SETUSER runnel (on [^`]*)").FindStringSubmatch(readRepo(t, "docs/operations.md"))
	require.NotNil(t, match)
	return strings.Fields(match[1])
}

// exercise uses the store in most of the ways that the service does.
func exercise(t *testing.T, service *apptest.Service) {
	run := requireState(t, waiting,
		service.Do(t, &request{
			Agent: "a", Input: "call tools__whoami", SessionId: "s", RequestId: "r", Labels: numbered(1),
		}))
	require.NoError(t, resolve(t, service.Clients, run, "approve"))
	service.Events(t, run.GetId(), nil)
	requireState(t, succeeded, service.Wait(t, run.GetId()))
	batch := submit(t, service.Clients, &runnelv1.BatchSpec{Run: &request{Agent: "a"}}, "hello")
	eventually(t, func() bool {
		now, _ := service.GetBatch(t.Context(), &runnelv1.GetBatchRequest{BatchId: batch.GetId()})
		return now.GetSucceededCount() == 1
	})
	_, err := service.ListRuns(t.Context(), new(runnelv1.ListRunsRequest))
	require.NoError(t, err)
	workers, err := service.ListWorkers(t.Context(), new(runnelv1.ListWorkersRequest))
	require.NoError(t, err)
	require.Len(t, workers.GetWorkers(), 1)
	_, err = service.DeleteSession(t.Context(), &runnelv1.DeleteSessionRequest{SessionId: "s"})
	require.NoError(t, err)
	awaitPage(t, service.HTTPAddr, "/metrics", "runnel_store_up 1")
	require.NoError(t, service.Stop(t.Context()))
}

func requireNothingDenied(t *testing.T, servers ...*redistest.Server) {
	for _, server := range servers {
		denials, err := server.Client().ACLLog(t.Context(), 10).Result()
		require.NoError(t, err)
		for _, denial := range denials {
			t.Errorf("Redis denied %s %s", denial.Reason, denial.Object)
		}
	}
}

func TestTheDocumentedACLWithTLS(t *testing.T) {
	t.Parallel()
	ca := authtest.Authority(t)
	port := fmt.Sprint(testkit.FreePort(t))
	own := ca.Issue(t, "redis")
	client := ca.Issue(t, "runnel")
	store := redistest.Start(t,
		append([]string{"--tls-port", port, "--tls-cert-file", own.File, "--tls-key-file", own.KeyFile,
			"--tls-ca-cert-file", ca.File,
			"--user", "runnel"}, documentedACL(t)...)...)
	opts := app.Options{Redis: "rediss://runnel:PASSWORD@127.0.0.1:" + port, Listen: "127.0.0.1:0", HTTP: "127.0.0.1:0"}

	_, err := app.Start(t.Context(), apptest.Config(t, ""), opts)
	require.ErrorContains(t, err, "certificate")
	exercise(t,
		apptest.Start(t,
			carefulAgent(t)+fmt.Sprintf("store: {tls: {ca: %q, cert: %q, key: %q}}",
				ca.File, client.File, client.KeyFile), opts))
	requireNothingDenied(t, store)
}

func TestTheDocumentedACLOnCluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.Cluster(t)
	for _, node := range cluster.Nodes {
		require.NoError(t, node.Client().ACLSetUser(t.Context(), "runnel", documentedACL(t)...).Err())
	}
	url := strings.Replace(cluster.URL(), "://", "://runnel:PASSWORD@", 1)
	exercise(t,
		apptest.Start(t, carefulAgent(t)+"store: {partitions: 4}", app.Options{Redis: url, HTTP: "127.0.0.1:0"}))
	requireNothingDenied(t, cluster.Nodes...)
}

// Each case returns the options of a service, and a function that backs its store up and restores it elsewhere.
func TestBackupAndRestore(t *testing.T) {
	t.Parallel()
	snapshot := func(t *testing.T, store *redistest.Server, dir string) {
		out, err := exec.Command(testkit.Need(t, "redis-cli"), "-u", store.URL(), "--rdb",
			filepath.Join(dir, "appendonly.aof")).CombinedOutput()
		require.NoError(t, err, "%s", out)
	}
	for name, way := range map[string]func(*testing.T) (app.Options, func(*apptest.Service) app.Options){
		"a snapshot of a live Redis": func(t *testing.T) (app.Options, func(*apptest.Service) app.Options) {
			store := redistest.Start(t)
			return app.Options{Redis: store.URL()}, func(*apptest.Service) app.Options {
				dir := t.TempDir()
				snapshot(t, store, dir)
				return app.Options{Redis: redistest.Start(t, "--dir", dir).URL()}
			}
		},
		"a copy of the data folder": func(t *testing.T) (app.Options, func(*apptest.Service) app.Options) {
			testkit.Need(t, "redis-server")
			from := t.TempDir()
			to := filepath.Join(t.TempDir(), "copy")
			return app.Options{DataDir: from}, func(service *apptest.Service) app.Options {
				require.NoError(t, service.Stop(t.Context()))
				require.NoError(t, os.CopyFS(to, os.DirFS(from)))
				return app.Options{DataDir: to}
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			yaml := carefulAgent(t)
			opts, move := way(t)
			service := apptest.Start(t, yaml, opts)
			first := &request{Agent: "a", Input: "one", SessionId: "s", RequestId: "r"}
			ended := service.Do(t, first)
			paused := requireState(t, waiting, service.Do(t, &request{Agent: "a", Input: "call tools__whoami"}))
			events := service.Events(t, ended.GetId(), nil)

			restored := apptest.Start(t, yaml, move(service))
			require.Len(t, restored.Events(t, ended.GetId(), nil), len(events))
			require.Equal(t, ended.GetId(), restored.Begin(t, first))
			require.Equal(t, "one|one|two",
				restored.Do(t, &request{Agent: "a", Input: "two", SessionId: "s"}).GetOutput())
			require.NoError(t, resolve(t, restored.Clients, paused, "approve"))
			requireState(t, succeeded, restored.Wait(t, paused.GetId()))
		})
	}
}

func TestAFullStoreRefusesNewRunsAndFinishesOldOnes(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t)
	service := apptest.Start(t, carefulAgent(t), app.Options{Redis: store.URL()})
	paused := requireState(t, waiting, service.Do(t, &request{Agent: "a", Input: "call tools__whoami"}))
	var err error
	accepts := func() bool {
		_, err = service.CreateRun(t.Context(), &request{Agent: "a", Input: "hello"})
		return err == nil
	}

	require.NoError(t, store.Client().ConfigSet(t.Context(), "maxmemory", "1").Err())
	eventually(t, func() bool { return !accepts() })
	requireRefusal(t, err, codes.ResourceExhausted, "STORE_FULL")
	require.NoError(t, resolve(t, service.Clients, paused, "approve"))
	requireState(t, succeeded, service.Wait(t, paused.GetId()))
	_, err = service.DeleteRun(t.Context(), &runnelv1.DeleteRunRequest{RunId: paused.GetId()})
	require.NoError(t, err)
	require.True(t, service.Ready(), "it can still serve all but new runs")

	require.NoError(t, store.Client().ConfigSet(t.Context(), "maxmemory", "100mb").Err())
	eventually(t, accepts)
}
