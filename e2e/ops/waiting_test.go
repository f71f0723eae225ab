package ops

import (
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
)

func TestServeWaitsForRedis(t *testing.T) {
	t.Parallel()
	for _, role := range []string{"all", "api", "worker"} {
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			store := redistest.Start(t, "--requirepass", "hunter2-hunter2")
			store.Kill()
			project := e2etest.New(t, provider(t, obey)+"agents: {a: {model: test/m}}\n")
			address := project.FreeAddr()
			web := project.FreeAddr()
			url := "redis://:hunter2-hunter2@" + store.Addr
			server := project.Start("serve", "--role", role, "--redis", url, "--listen", address, "--http", web)
			server.Stderr.Await("waiting for the store.*connection refused")

			awaitPage(t, web, "/healthz", "200\n")
			require.NotContains(t, awaitPage(t, web, "/readyz", "503\n", "waits for its store"), store.Addr)
			awaitPage(t, web, "/metrics", "runnel_store_up 0")
			client := apptest.Dial(t, address)
			if role != "worker" {
				_, err := client.CreateRun(t.Context(), &request{Agent: "a", Input: "hello"})
				requireRefusal(t, err, codes.Unavailable, "STORE_UNAVAILABLE")
				health, err := healthv1.NewHealthClient(client.Conn).Check(t.Context(),
					new(healthv1.HealthCheckRequest))
				require.NoError(t, err)
				require.Equal(t, healthv1.HealthCheckResponse_NOT_SERVING, health.GetStatus())
				awaitPage(t, web, "/v1/runs", "503\n", "STORE_UNAVAILABLE")
			}

			store.Restart()
			awaitPage(t, web, "/readyz", "200\n")
			if role != "worker" {
				client.Begin(t, &request{Agent: "a", Input: "hello"})
			}
			result := server.Stop()
			result.OK()
			require.Equal(t, 1, strings.Count(result.Stderr, "connection refused"), result.Stderr)
			require.NotContains(t, result.Stderr, "hunter2")
		})
	}
}

func TestASignalStopsTheWaitForRedis(t *testing.T) {
	t.Parallel()
	store := redistest.Start(t)
	store.Pause()
	project := e2etest.New(t, "agents: {}")
	address := project.FreeAddr()
	web := project.FreeAddr()
	server := project.Start("serve", "--redis", store.URL(), "--listen", address, "--http", web)
	awaitPage(t, web, "/healthz", "200\n")
	silent, err := net.Dial("tcp", address)
	require.NoError(t, err)
	defer silent.Close()
	server.Stop().OK()
}

func TestServeDoesNotWaitForWhatCannotPass(t *testing.T) {
	t.Parallel()
	guarded := redistest.Start(t, "--requirepass", "right")
	project := e2etest.New(t, "agents: {}")
	for url, cause := range map[string]string{
		"redis://:wrong@" + guarded.Addr: "WRONGPASS",
		"redis://" + guarded.Addr:        "NOAUTH",
		"redis://127.0.0.1:99999":        "invalid port",
		"postgres://" + guarded.Addr:     "invalid URL scheme",
	} {
		result := project.Run("serve", "--redis", url, "--listen", project.FreeAddr(), "--http", "off")
		result.Fails(1, cause)
		require.NotContains(t, result.Stderr, "waiting", url)
	}
}
