package faults

import (
	"net"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/runnel-dev/runnel/internal/model/scripted"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
	"github.com/runnel-dev/runnel/internal/testkit/rig"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const waitForReplica = "store: {wait_replicas: 1}"

// stopReplication lets the replica catch up, and then keeps it from hearing of any more writes.
func stopReplication(t *testing.T, set *redistest.SentinelSet) {
	master := set.Master.Client()
	// WAIT covers only the writes of its own connection. Replication is in order, so one new write covers all
	// before it.
	pipe := master.Pipeline()
	pipe.Incr(t.Context(), "mark")
	confirmed := pipe.Do(t.Context(), "wait", 1, 0)
	_, err := pipe.Exec(t.Context())
	require.NoError(t, err)
	require.EqualValues(t, 1, confirmed.Val())

	require.NoError(t, master.Do(t.Context(), "acl", "setuser", "default", "-psync", "-sync").Err())
	require.NoError(t, master.ClientKillByFilter(t.Context(), "type", "replica").Err())
}

// replaceMaster kills the master, and brings it back as the replica of the promoted one.
func replaceMaster(t *testing.T, set *redistest.SentinelSet) {
	set.KillMaster()
	set.Replica.Restart()
	host, port, err := net.SplitHostPort(set.Master.Addr)
	require.NoError(t, err)
	// The sentinels would do this too, but only after some ten seconds.
	require.NoError(t, set.Replica.Client().Do(t.Context(), "replicaof", host, port).Err())
}

func TestFailoverWithoutWaitReplicasLosesOnlyWhatTheReplicaLacked(t *testing.T) {
	t.Parallel()
	set := redistest.Sentinel(t)
	s := newStage(t, set.URL(), "worker: {max_runs: 1}")
	s.worker("a")
	kept, call := s.beginCall(rig.Charge)
	live := s.watch(kept)

	stopReplication(t, set)
	lost := s.begin()
	set.KillMaster()

	s.awaitStore(kept)
	requireCode(t, codes.NotFound, s.get(lost))
	s.conclude(call)
	live.requireSame(s.api, s.succeeds(kept, undisturbed))
	id, call := s.beginCall(rig.Charge)
	s.conclude(call)
	s.succeeds(id, undisturbed)
}

func TestWaitReplicasWithholdsAllThatAFailoverCouldLose(t *testing.T) {
	t.Parallel()
	set := redistest.Sentinel(t)
	s := newStage(t, set.URL(), waitForReplica)
	worker := s.worker("a")
	id := s.begin()
	turn := s.nextTurn()
	s.api.Events(t, id, func(event *runnelv1.Event) bool { return event.GetRunStarted() != nil })
	live := s.watch(id)

	// The master stores a turn and an intent that the replica never gets, and then both the master and the worker
	// are lost. The next worker gets a different turn, so the test fails if a client was shown the first.
	stopReplication(t, set)
	turn.replies <- scripted.Say("Unconfirmed.").Call(rig.Charge, rig.Arguments("order"))
	_, err := s.api.CreateRun(t.Context(), request("Refused."))
	requireCode(t, codes.Unavailable, err)
	worker.Stderr.Await("0 of 1 replicas confirmed")
	s.requireUnavailable(id)
	worker.Kill()
	replaceMaster(t, set)

	s.awaitStore(id)
	worker.Restart()
	s.nextTurn().say("Confirmed.")
	events := s.succeeds(id, rig.Tally{rig.Takeover: 1})
	require.Equal(t, []string{"Confirmed."}, events.Turns())
	require.Empty(t, s.Ledger.Deliveries())
	live.requireSame(s.api, events)
}

func TestLoadKeepsEveryPromiseThroughAFailoverWithWaitReplicas(t *testing.T) {
	t.Parallel()
	for name, failover := range map[string]func(*testing.T, *redistest.SentinelSet){
		"master killed":       replaceMaster,
		"master still writes": func(_ *testing.T, set *redistest.SentinelSet) { set.Failover() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			set := redistest.Sentinel(t)
			load := newLoad(t, set.URL(), waitForReplica)
			inject(load, func() { failover(t, set) })
			requireClean(t, load)
		})
	}
}
