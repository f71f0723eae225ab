package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// info is the reply to INFO. Runnel goes by that, because managed services withhold CONFIG.
type info map[string]string

func (i info) number(field string) int64 {
	n, _ := strconv.ParseInt(i[field], 10, 64)
	return n
}

// The servers and services that need rules of their own name themselves in INFO.
func (i info) isDragonfly() bool { return i["dragonfly_version"] != "" }
func (i info) isUpstash() bool   { return i["upstash_version"] != "" }
func (i info) isMemoryDB() bool  { return strings.Contains(i["os"], "MemoryDB") }

// durable reports whether the data would outlast a restart. MemoryDB has a transaction log instead
// of an append-only file.
func (i info) durable() bool {
	return i["aof_enabled"] == "1" || i.number("connected_slaves") > 0 || i.isMemoryDB()
}

// evictsAnyKey reports whether a full store would drop keys that have no expiry. Upstash's
// optimistic-volatile does so once the others are gone.
func (i info) evictsAnyKey() bool {
	policy := i["maxmemory_policy"]
	return strings.HasPrefix(policy, "allkeys-") || policy == "optimistic-volatile"
}

func readInfo(ctx context.Context, client *redis.Client, sections ...string) (info, error) {
	text, err := client.Info(ctx, sections...).Result()
	fields := info{}
	for line := range strings.Lines(text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		fields[name] = value
	}
	return fields, err
}

func (s *Store) eachMaster(ctx context.Context, work func(context.Context, *redis.Client) error) error {
	if cluster, ok := s.client.(*redis.ClusterClient); ok {
		return cluster.ForEachMaster(ctx, work)
	}
	return work(ctx, s.client.(*redis.Client))
}

// masters returns INFO from every master.
func (s *Store) masters(ctx context.Context, sections ...string) ([]info, error) {
	var mu sync.Mutex
	var infos []info
	err := s.eachMaster(ctx, func(ctx context.Context, client *redis.Client) error {
		fields, err := readInfo(ctx, client, sections...)
		mu.Lock()
		defer mu.Unlock()
		infos = append(infos, fields)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	return infos, nil
}

// checkServers refuses a Redis that could lose runs without anyone noticing.
func (s *Store) checkServers(ctx context.Context) error {
	infos, err := s.masters(ctx)
	switch {
	case errors.Is(err, redis.Nil):
		return notReady("the sentinels know no master of the name in the URL")
	case err != nil:
		return err
	case len(infos) == 0:
		return notReady("the Cluster has no masters")
	}
	for _, server := range infos {
		if err := s.checkServer(server); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) checkServer(server info) error {
	// replicaGrace is how many seconds replicas get to find a master that has just started.
	const replicaGrace = 60
	major, _, _ := strings.Cut(server["redis_version"], ".")
	version, _ := strconv.Atoi(major)
	volatile := !server.durable() && !s.opts.AllowVolatile
	switch {
	case server.isDragonfly():
		return errors.New(
			"the store is Dragonfly, which by default refuses scripts that build the names of their keys, " +
				"as Runnel's does; use Redis 7.0 or later, or Valkey")
	case version < 7:
		return fmt.Errorf("the store is Redis %s; Runnel needs 7.0 or later, or Valkey",
			cmp.Or(server["redis_version"], "of no stated version"))
	case server["redis_mode"] == "sentinel" || server["server_mode"] == "sentinel":
		return errors.New("the store is a Sentinel; name it with redis+sentinel://host/master")
	case server["cluster_enabled"] == "1" && !s.clustered():
		return errors.New("the store is a Redis Cluster; name it with redis+cluster://")
	case server.evictsAnyKey():
		return fmt.Errorf("the store's maxmemory-policy is %s, which would evict runs; set it to noeviction",
			server["maxmemory_policy"])
	case server["loading"] == "1":
		// Meanwhile Redis reports its append-only file as off.
		return notReady("Redis is LOADING its data")
	case server["role"] == "slave" && s.failsOver():
		return notReady("the master is still a replica")
	case server["slave_read_only"] == "1":
		return errors.New("the store is a read-only replica; name its master")
	case volatile && server.isUpstash():
		return errors.New(
			"the store is Upstash, which is only eventually consistent, so it could lose writes or give " +
				"a run two owners; use Redis or Valkey, or set store.allow_volatile to take that risk")
	case volatile && s.failsOver() && server.number("uptime_in_seconds") < replicaGrace:
		return notReady("a master that has just started has no append-only file, and no replica yet")
	case volatile:
		return errors.New("the store has neither an append-only file nor a replica, so a restart would lose runs; " +
			"start Redis with --appendonly yes, add a replica where a service such as ElastiCache has no such file, " +
			"or set store.allow_volatile if that is meant")
	}
	if problem := s.memoryOf(server).problem(); problem != "" && !s.opts.AllowUnmeasured {
		return fmt.Errorf("%s, or set store.allow_unmeasured and watch its size yourself", problem)
	}
	return nil
}
