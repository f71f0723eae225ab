package redistest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
)

// MasterName is the name under which the sentinels know their master.
const MasterName = "runnel"

// SentinelSet is a master and its replica, watched by three sentinels.
type SentinelSet struct {
	// Master and Replica trade places with each failover.
	Master, Replica *Server
	Sentinels       []*Server

	t       testing.TB
	clients []*redis.SentinelClient
}

// Sentinel starts the set and waits until it is able to fail over.
func Sentinel(t testing.TB) *SentinelSet {
	t.Helper()
	s := &SentinelSet{t: t, Master: Start(t)}
	s.Replica = Start(t, "--replicaof", "127.0.0.1", s.Master.port)
	// Sentinels learn of replicas from the master: at once, and then only every ten seconds.
	s.awaitReplication()

	config := fmt.Sprintf(`sentinel monitor %[1]s 127.0.0.1 %[2]s 2
sentinel down-after-milliseconds %[1]s 1500
sentinel failover-timeout %[1]s 3000
`, MasterName, s.Master.port)
	for range 3 {
		sentinel := start(t, config, []string{"--sentinel"})
		client := redis.NewSentinelClient(&redis.Options{Addr: sentinel.Addr})
		t.Cleanup(func() { _ = client.Close() })
		s.Sentinels, s.clients = append(s.Sentinels, sentinel), append(s.clients, client)
	}
	s.awaitSentinels(map[string]string{"num-slaves": "1", "num-other-sentinels": "2"})
	return s
}

// URL returns redis+sentinel://h1:p1,h2:p2,h3:p3/runnel.
func (s *SentinelSet) URL() string {
	return "redis+sentinel://" + strings.Join(s.Addrs(), ",") + "/" + MasterName
}

// Addrs returns each sentinel's host:port.
func (s *SentinelSet) Addrs() []string { return addrs(s.Sentinels) }

// KillMaster kills the master and waits until the sentinels have promoted the replica.
// Replica is then the dead server; restart it to have a replica again.
func (s *SentinelSet) KillMaster() {
	s.t.Helper()
	s.Master.Kill()
	s.awaitPromotion()
}

// Failover has the sentinels promote the replica while the master lives, and waits until
// the old master follows the new one. As in production, writes that the old master
// accepts in between are lost.
func (s *SentinelSet) Failover() {
	s.t.Helper()
	ctx := s.t.Context()
	await(s.t, "a failover to begin", func() error { return s.clients[0].Failover(ctx, MasterName).Err() })
	s.awaitPromotion()
	// The sentinels would do this too, but only after some ten seconds.
	old := s.Replica.Client()
	await(s.t, "the old master to step down", func() error {
		return old.Do(ctx, "replicaof", "127.0.0.1", s.Master.port).Err()
	})
	s.awaitReplication()
}

func (s *SentinelSet) awaitPromotion() {
	s.t.Helper()
	s.Master, s.Replica = s.Replica, s.Master
	s.awaitSentinels(map[string]string{"port": s.Master.port})
}

func (s *SentinelSet) awaitReplication() {
	s.t.Helper()
	replica := s.Replica.Client()
	await(s.t, "the replica to catch up", func() error {
		return lacks(replica.Info(s.t.Context(), "replication").Val(), "master_link_status:up")
	})
}

// awaitSentinels waits until every sentinel describes the master with the given fields.
func (s *SentinelSet) awaitSentinels(want map[string]string) {
	s.t.Helper()
	for _, client := range s.clients {
		await(s.t, "the sentinels to agree", func() error {
			got, err := client.Master(s.t.Context(), MasterName).Result()
			for field, value := range want {
				if err == nil && got[field] != value {
					err = fmt.Errorf("%s is %s, not %s", field, got[field], value)
				}
			}
			return err
		})
	}
}
