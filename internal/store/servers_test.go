package store_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// disguise is a connection to a real Redis on which INFO gets another service's reply.
type disguise struct {
	net.Conn
	fields     string
	awaitsInfo bool
	pending    bytes.Buffer
}

func (d *disguise) Write(request []byte) (int, error) {
	if bytes.Contains(request, []byte("\r\n$4\r\ninfo\r\n")) {
		d.awaitsInfo = true
	}
	return d.Conn.Write(request)
}

func (d *disguise) Read(into []byte) (int, error) {
	if d.awaitsInfo {
		d.awaitsInfo = false
		reply := bufio.NewReader(d.Conn)
		var size int64
		if _, err := fmt.Fscanf(reply, "$%d\r\n", &size); err != nil {
			return 0, err
		}
		if _, err := io.CopyN(io.Discard, reply, size+2); err != nil {
			return 0, err
		}
		text := strings.ReplaceAll(d.fields, ", ", "\r\n")
		fmt.Fprintf(&d.pending, "$%d\r\n%s\r\n", len(text), text)
	}
	if d.pending.Len() > 0 {
		return d.pending.Read(into)
	}
	return d.Conn.Read(into)
}

func tryRun(t *testing.T, q *queue.Queue) error {
	_, _, err := q.Create(t.Context(), queue.NewRun{Created: &storev1.Entry{
		Event:  new(runnelv1.Event),
		Origin: &storev1.Origin{Tenant: "default"},
	}})
	return err
}

func TestManagedServices(t *testing.T) {
	t.Parallel()
	const (
		roomy       = ", used_memory:1000000, maxmemory:100000000"
		elastiCache = "redis_version:7.1.0, os:Amazon ElastiCache, aof_enabled:0, maxmemory_policy:volatile-lru" + roomy
		upstash     = "upstash_version:1.19.8, redis_version:8.4.0, used_memory:0, maxmemory:67108864, " +
			"max_data_size:250000000"
		durable = "redis_version:7.4.0, aof_enabled:1"
		full    = "too full to take a new run"
	)
	volatile, unmeasured := store.Options{AllowVolatile: true}, store.Options{AllowUnmeasured: true}
	server := redistest.Start(t)
	for name, c := range map[string]struct {
		fields           string
		opts             store.Options
		refusal, warning string
	}{
		"Redis 6": {
			fields:  "redis_version:6.0.14, connected_slaves:1" + roomy,
			refusal: "Redis 6.0.14; Runnel needs 7.0",
		},
		"no version": {fields: "aof_enabled:1" + roomy, refusal: "no stated version"},
		"Dragonfly":  {fields: "redis_version:7.4.0, dragonfly_version:df-v1.40.1" + roomy, refusal: "is Dragonfly"},

		"ElastiCache alone":          {fields: elastiCache + ", connected_slaves:0", refusal: "add a replica"},
		"ElastiCache with a replica": {fields: elastiCache + ", connected_slaves:1"},
		"MemoryDB alone":             {fields: "redis_version:7.1.0, os:Amazon MemoryDB, aof_enabled:0" + roomy},

		"Upstash":            {fields: upstash, refusal: "eventually consistent"},
		"Upstash, empty":     {fields: upstash + ", total_data_size:0", opts: volatile},
		"Upstash, half full": {fields: upstash + ", total_data_size:120000000", opts: volatile},
		"Upstash, full":      {fields: upstash + ", total_data_size:210000000", opts: volatile, refusal: full},
		"Upstash, evicting": {
			fields:  upstash + ", maxmemory_policy:optimistic-volatile",
			opts:    volatile,
			refusal: "evict runs",
		},

		"no use":            {fields: durable + ", used_memory:0, maxmemory:100", refusal: "no used_memory"},
		"no use, by choice": {fields: durable, opts: unmeasured, warning: "no used_memory"},
		"no limit":          {fields: durable + ", used_memory:9000000", refusal: "set store.max_memory"},
		"a given limit": {
			fields:  durable + ", used_memory:9000000",
			opts:    store.Options{MaxMemory: 10e6},
			refusal: full,
		},
		"its own limit": {fields: durable + roomy, opts: store.Options{MaxMemory: 1}},
		"the machine's limit": {
			fields:  durable + ", used_memory:9000000, maxmemory:0, total_system_memory:10000000",
			refusal: full, warning: "its machine's memory",
		},
	} {
		t.Run(name, func(t *testing.T) {
			var log bytes.Buffer
			c.opts.URL = server.URL()
			c.opts.Logger = slog.New(slog.NewTextHandler(&log, nil))
			c.opts.Dial = func(ctx context.Context) (net.Conn, error) {
				conn, err := new(net.Dialer).DialContext(ctx, "tcp", server.Addr)
				return &disguise{Conn: conn, fields: c.fields}, err
			}
			s, err := store.Open(t.Context(), c.opts)
			require.False(t, store.NotReady(err), "waiting would not help")
			if err == nil {
				err = tryRun(t, queue.New(s, queue.Options{}))
				require.NoError(t, s.Close())
			}
			if c.refusal == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, c.refusal)
			}
			require.Contains(t, log.String(), c.warning)
			require.Equal(t, c.warning == "" && c.refusal != full, log.Len() == 0, log.String())
		})
	}
}

func TestAnIdleProcessSendsNoINFOAndStillSeesAFullStore(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "--maxmemory", "100mb")
	admin := server.Client()
	// Repaired turns off the look at the append-only file that follows a start.
	q := queue.New(redistest.Open(t, store.Options{URL: server.URL(), Repaired: true}), queue.Options{})
	require.NoError(t, tryRun(t, q))
	require.NoError(t, admin.ConfigSet(t.Context(), "maxmemory", "1mb").Err())
	require.NoError(t, admin.ConfigResetStat(t.Context()).Err())

	time.Sleep(1500 * time.Millisecond) // being idle is what is tested
	stats := admin.Info(t.Context(), "commandstats").Val()
	require.NotRegexp(t, regexp.MustCompile(`cmdstat_info:calls=([2-9]|\d\d)`), stats, "one may have been on its way")
	require.ErrorIs(t, tryRun(t, q), queue.ErrFull)
}

func TestThePasswordFileIsReadForEachConnection(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	admin := server.Client()
	opts := store.Options{URL: "redis://runnel@" + server.Addr, PasswordFile: filepath.Join(t.TempDir(), "password")}
	rotate := func(password string) {
		require.NoError(t, os.WriteFile(opts.PasswordFile, []byte(password+"\n"), 0o600))
		err := admin.Do(t.Context(), "acl", "setuser", "runnel", "reset", "on", ">"+password, "~*", "&*", "+@all").Err()
		require.NoError(t, err)
	}

	requireNotReady(t, true, opts, "store.password_file: open")
	require.NoError(t, os.WriteFile(opts.PasswordFile, nil, 0o600))
	requireNotReady(t, true, opts, "is empty")
	requireNotReady(t, false, store.Options{URL: "redis://:p@" + server.Addr, PasswordFile: opts.PasswordFile},
		"no password")

	rotate("first")
	q := queue.New(redistest.Open(t, opts), queue.Options{})
	require.NoError(t, tryRun(t, q))
	rotate("second")
	require.Positive(t, admin.ClientKillByFilter(t.Context(), "user", "runnel").Val())
	require.Eventually(t, func() bool { return tryRun(t, q) == nil }, time.Minute, 10*time.Millisecond)
}
