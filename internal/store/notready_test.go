package store_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
)

func requireNotReady(t *testing.T, want bool, opts store.Options, cause string) {
	t.Helper()
	_, err := store.Open(t.Context(), opts)
	require.ErrorContains(t, err, cause, opts.URL)
	require.Equal(t, want, store.NotReady(err), "%s: %v", opts.URL, err)
}

func TestWhichFailuresToOpenMayPass(t *testing.T) {
	t.Parallel()
	nobody := fmt.Sprint("127.0.0.1:", testkit.FreePort(t))
	_, nobodysPort, _ := net.SplitHostPort(nobody)
	single := redistest.Start(t)
	replica := redistest.Start(t, "--replicaof", "127.0.0.1", nobodysPort)
	unformed := redistest.Start(t, "--cluster-enabled", "yes", "--cluster-port", fmt.Sprint(testkit.FreePort(t)))
	sentinel := redistest.Start(t, "--sentinel")
	guarded := redistest.Start(t, "--sentinel", "--requirepass", "right")
	for name, address := range map[string]string{
		"down": nobody, "replica": replica.Addr, "volatile": redistest.Start(t, "--appendonly", "no").Addr,
	} {
		host, port, _ := net.SplitHostPort(address)
		require.NoError(t, sentinel.Client().Do(t.Context(), "sentinel", "monitor", name, host, port, 1).Err())
	}
	closing := testkit.Proxy(t, single.Addr)
	closing.Refuse(true)
	web := httptest.NewServer(http.NotFoundHandler())
	untrusted := httptest.NewTLSServer(http.NotFoundHandler())
	defer web.Close()
	defer untrusted.Close()

	for url, cause := range map[string]string{
		"redis://" + nobody:                               "connection refused",
		"redis://" + closing.Addr:                         "unavailable",
		"unix:///no/such/socket":                          "no such file",
		"redis+cluster://" + nobody:                       "connection refused",
		"redis+cluster://" + unformed.Addr:                "unavailable",
		"redis+sentinel://" + nobody + "/m":               "connection refused",
		"redis+sentinel://" + sentinel.Addr + "/unknown":  "no master of the name",
		"redis+sentinel://" + sentinel.Addr + "/down":     "connection refused",
		"redis+sentinel://" + sentinel.Addr + "/replica":  "still a replica",
		"redis+sentinel://" + sentinel.Addr + "/volatile": "no replica yet",
	} {
		requireNotReady(t, true, store.Options{URL: url}, cause)
	}
	redistest.OpenURL(t, single.URL()) // it loads the script, which saves a second WAIT
	requireNotReady(t, true, store.Options{URL: single.URL(), WaitReplicas: 1}, "0 of 1 replicas")

	for url, cause := range map[string]string{
		replica.URL():                    "read-only replica",
		sentinel.URL():                   "is a Sentinel",
		single.URL() + "/99":             "out of range",
		"redis+cluster://" + single.Addr: "cluster support disabled",
		"redis+sentinel://" + nobody + "," + guarded.Addr + "/m": "NOAUTH",
		strings.Replace(web.URL, "http", "redis", 1):             "HTTP",
		strings.Replace(untrusted.URL, "https", "rediss", 1):     "certificate",
	} {
		requireNotReady(t, false, store.Options{URL: url}, cause)
	}
}

func TestANameThatDoesNotResolveMayPass(t *testing.T) {
	t.Parallel()
	nobody := fmt.Sprint("127.0.0.1:", testkit.FreePort(t))
	dialer := net.Dialer{Resolver: &net.Resolver{
		PreferGo: true,
		Dial:     func(context.Context, string, string) (net.Conn, error) { return net.Dial("tcp", nobody) },
	}}
	dial := func(ctx context.Context) (net.Conn, error) {
		return dialer.DialContext(ctx, "tcp", "redis.invalid:6379")
	}
	requireNotReady(t, true, store.Options{URL: "redis://" + nobody, Dial: dial}, "lookup redis.invalid")
}

func TestARedisThatIsLoadingIsNotTakenForVolatile(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--enable-debug-command", "yes", "--key-load-delay", "1000")
	const fill = `for i = 1, 100000 do redis.call('SET', i, i) end return 1`
	require.NoError(t, server.Client().Eval(t.Context(), fill, nil).Err())
	go server.Client().Do(t.Context(), "debug", "loadaof") // it outlasts the test
	client := server.Client()
	require.Eventually(t, func() bool {
		return strings.Contains(client.Info(t.Context(), "persistence").Val(), "\nloading:1")
	}, time.Minute, 10*time.Millisecond)
	requireNotReady(t, true, store.Options{URL: server.URL()}, "LOADING")
}

func TestOpenRefusesWhatItCannotUse(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	redistest.Open(t, store.Options{URL: server.URL(), Partitions: 2})
	for want, opts := range map[string]store.Options{
		"made with 2 partitions": {URL: server.URL(), Partitions: 3},
		"must not hold braces":   {URL: server.URL(), Prefix: "{x}"},
		"redis+sentinel://":      {URL: "redis+sentinel://" + server.Addr},
		"malformed":              {URL: "redis://:hunter2%zz@" + server.Addr},
		"unavailable":            {URL: fmt.Sprint("redis://:hunter2@127.0.0.1:", testkit.FreePort(t))},
	} {
		_, err := store.Open(t.Context(), opts)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "hunter2")
	}
}
