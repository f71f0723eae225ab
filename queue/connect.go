package queue

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net/url"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// connect makes a client from a URL: redis://, rediss:// or unix:// for one server,
// redis+cluster://host,host and redis+sentinel://host,host/master[/db], each also with rediss.
func connect(rawURL string, tlsConfig *tls.Config, partitions int) (redis.UniversalClient, error) {
	scheme, rest, _ := strings.Cut(rawURL, "://")
	scheme, topology, _ := strings.Cut(scheme, "+")
	var hosts []string
	var master string
	if topology != "" {
		// Reduce it to the URL of one server, so that go-redis reads the rest.
		end := strings.IndexAny(rest+"/", "/?")
		start := strings.LastIndexByte(rest[:end], '@') + 1
		hosts = strings.Split(rest[start:end], ",")
		path, query, _ := strings.Cut(rest[end:], "?")
		if topology == "sentinel" {
			master, path, _ = strings.Cut(strings.TrimPrefix(path, "/"), "/")
		}
		rest = rest[:start] + hosts[0] + "/" + strings.TrimPrefix(path, "/") + "?" + query
	}
	parsed, err := url.Parse(scheme + "://" + rest)
	if err != nil {
		// The parser's own words would quote the password.
		return nil, errors.New("the Redis URL is malformed; expected one such as redis://user:password@host:6379/0")
	}
	query := parsed.Query()
	sentinelUser, sentinelPassword := query.Get("sentinel_username"), query.Get("sentinel_password")
	query.Del("sentinel_username")
	query.Del("sentinel_password")
	parsed.RawQuery = query.Encode()
	one, err := redis.ParseURL(parsed.String())
	if err != nil {
		return nil, fmt.Errorf("the Redis URL: %w", err)
	}
	if tlsConfig != nil {
		if one.TLSConfig == nil {
			return nil, errors.New("store.tls is set, but the Redis URL does not start with rediss")
		}
		one.TLSConfig = tlsConfig.Clone()
	} else if one.TLSConfig != nil {
		one.TLSConfig.ServerName = "" // each node is checked against its own name
	}

	// The queue resends by itself, because only it knows what a lost reply means.
	common := &redis.UniversalOptions{
		Addrs: hosts, MasterName: master, DB: one.DB, Username: one.Username, Password: one.Password,
		SentinelUsername: sentinelUser, SentinelPassword: sentinelPassword, TLSConfig: one.TLSConfig,
		MaxRetries: -1, DialerRetries: 1, ContextTimeoutEnabled: true, Protocol: 2, DisableIdentity: true,
		DialTimeout: callTimeout, ReadTimeout: callTimeout, WriteTimeout: callTimeout,
		PoolSize: max(one.PoolSize, (1+callers)*max(partitions, 1)), MinIdleConns: 1 + callers,
	}
	switch {
	case topology == "":
		simple := common.Simple()
		simple.Network, simple.Addr = one.Network, one.Addr
		return redis.NewClient(simple), nil
	case topology == "cluster":
		common.PoolSize = max(one.PoolSize, (1+callers)*cmp.Or(partitions, clusterPartitions))
		return redis.NewClusterClient(common.Cluster()), nil
	case topology == "sentinel" && master != "":
		return redis.NewFailoverClient(common.Failover()), nil
	default:
		return nil, errors.New("the Redis URL must be redis://host, redis+cluster://host,host or redis+sentinel://host,host/master")
	}
}

// info is the reply to INFO, which works where CONFIG is withheld.
type info map[string]string

func (i info) number(field string) int64 {
	n, _ := strconv.ParseInt(i[field], 10, 64)
	return n
}

// masters returns INFO from every master.
func (q *Queue) masters(ctx context.Context, sections ...string) ([]info, error) {
	var mu sync.Mutex
	var infos []info
	ask := func(ctx context.Context, client *redis.Client) error {
		text, err := client.Info(ctx, sections...).Result()
		fields := info{}
		for line := range strings.Lines(text) {
			name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
			fields[name] = value
		}
		mu.Lock()
		defer mu.Unlock()
		infos = append(infos, fields)
		return err
	}
	var err error
	switch client := q.client.(type) {
	case *redis.ClusterClient:
		err = client.ForEachMaster(ctx, ask)
	case *redis.Client:
		err = ask(ctx, client)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return infos, nil
}

// checkServers refuses a Redis that would lose runs without a word.
func (q *Queue) checkServers(ctx context.Context) error {
	infos, err := q.masters(ctx)
	if err != nil {
		return err
	}
	for _, server := range infos {
		major, _, _ := strings.Cut(server["redis_version"], ".")
		switch n, _ := strconv.Atoi(major); {
		case n < 7:
			return fmt.Errorf("the store is Redis %s; Runnel needs 7.0 or later", server["redis_version"])
		case server["cluster_enabled"] == "1" && !q.clustered():
			return errors.New("the store is a Redis Cluster; name it with redis+cluster://")
		case strings.HasPrefix(server["maxmemory_policy"], "allkeys-"):
			return fmt.Errorf("the store's maxmemory-policy is %s, which would evict runs; set it to noeviction", server["maxmemory_policy"])
		case server["aof_enabled"] != "1" && server.number("connected_slaves") == 0 && !q.opts.AllowVolatile:
			return errors.New("the store has neither an append-only file nor a replica, so a restart would lose runs; " +
				"start Redis with --appendonly yes, or set store.allow_volatile if that is meant")
		}
	}
	return nil
}

// measureMemory notes how much more the fullest master can admit before it reaches 80% of its
// maxmemory. The rest is for running work to finish in.
func (q *Queue) measureMemory(ctx context.Context) error {
	infos, err := q.masters(ctx, "memory")
	if err != nil {
		return err
	}
	room, used, limit := int64(math.MaxInt64), int64(0), int64(0)
	for _, server := range infos {
		used += server.number("used_memory")
		if most := server.number("maxmemory"); most > 0 {
			limit += most
			room = min(room, most/5*4-server.number("used_memory"))
		}
	}
	q.room.Store(room)
	q.usedBytes.Store(used)
	q.limitBytes.Store(limit)
	return nil
}

// admit charges a new run against the room, so that a burst between two measurements cannot pass it.
func (q *Queue) admit(size int) bool {
	const overhead = 3 << 10
	charge := int64(size + overhead)
	if q.room.Add(-charge) >= 0 {
		return true
	}
	q.room.Add(charge)
	return false
}

// Memory returns the bytes that the store uses and may use. A limit of 0 is none.
func (q *Queue) Memory() (used, limit int64) { return q.usedBytes.Load(), q.limitBytes.Load() }

func (q *Queue) clustered() bool {
	_, ok := q.client.(*redis.ClusterClient)
	return ok
}
