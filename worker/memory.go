package worker

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/base/allowance"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	"github.com/runnel-dev/runnel/queue"
)

// This file keeps a worker's runs within its memory. A run has a share for its log, its attachments and its
// session's conversation. It waits for that share before it begins, with nothing in memory. If it later outgrows what
// it can get, it goes back to the queue between two steps, and so comes to wait in the same way.
//
// A large result has a share of another allowance, from when it is read until it is stored: see [callLog.AwaitRoom].
// That never waits for a run, so a run cannot be stuck behind itself.

// errOutgrown is the cause with which a run leaves because its share cannot grow. It is not a failure.
var errOutgrown = errors.New("the worker has no room for the run to grow")

// storedRun is what a run brings from the store.
type storedRun struct {
	entries []*agent.Entry
	// earlier has the earlier exchanges of the run's session, unless earlierErr says why not.
	earlier    []*storev1.Exchange
	earlierErr error
	// bytes is how much of all that the run keeps in memory.
	bytes int64
}

// needsBatchPayload reports whether the run is an item whose attachments are in history. Since it may have to wait for
// those, it gets its payloads only as it begins, when it can say so and be cancelled.
func (s storedRun) needsBatchPayload() bool { return s.entries[0].GetBatchPayload() != "" }

// load waits for room, and reads a claimed run. If only its payloads cannot be read, it returns the rest with the
// error. If the worker begins to drain while the run waits, the error is errDraining.
func (r *run) load() (storedRun, error) {
	stored, err := allowance.Load(r.life.work, r.memory, r.read)
	if _, cancelled := errors.AsType[queue.Cancelled](err); cancelled {
		// It must still be read to be ended, but now needs much less.
		return allowance.Load(context.WithoutCancel(r.life.work), r.memory, r.read)
	}
	return stored, err
}

// read is an [allowance.Read].
func (r *run) read(ctx context.Context) (stored storedRun, err error) {
	uninterrupted := context.WithoutCancel(ctx)
	stored.entries, err = r.claim.Log(uninterrupted)
	if err != nil {
		return storedRun{}, err
	}
	origin := stored.entries[0].GetOrigin()
	inSession := origin.GetRequest().GetSessionId() != ""
	// If the run keeps killing its workers, loading its payloads may be what does that.
	isSuspect := r.claim.Crashes >= queue.MaxCrashes
	goesOn := !isSuspect && r.life.work.Err() == nil
	addsToSession := !isSuspect && inSession && (len(stored.entries) > 1 || origin.GetOpening() != "")

	stored.bytes = int64(proto.Size(origin))
	for _, entry := range stored.entries {
		stored.bytes += eventBytes(entry)
		if goesOn || addsToSession {
			stored.bytes += payloadBytes(entry)
		}
	}
	if err := allowance.CountAtLeast(ctx, max(stored.bytes, queue.LeastRunBytes)); err != nil {
		return storedRun{}, err
	}
	if goesOn && (inSession || len(origin.GetParent().GetContinues()) > 0) {
		stored, err = r.withConversation(ctx, stored)
		if err != nil {
			return storedRun{}, err
		}
	}
	if (goesOn || addsToSession) && !stored.needsBatchPayload() {
		err = r.loadPayloads(allowance.Uncounted(uninterrupted), stored)
	}
	return stored, err
}

// loadPayloads adds the payloads that a run keeps in memory. Its share must have room for them.
func (r *run) loadPayloads(ctx context.Context, stored storedRun) error {
	return r.worker.opts.Storage.LoadPayloads(ctx, queue.WithoutWholeResults(stored.entries))
}

// withConversation adds the earlier exchanges that the run builds on. It fails only for lack of room.
func (r *run) withConversation(ctx context.Context, stored storedRun) (storedRun, error) {
	stored.earlier, stored.earlierErr = r.worker.opts.Storage.ConversationOf(ctx, stored.entries[0])
	if errors.Is(stored.earlierErr, allowance.ErrNoRoom) {
		return storedRun{}, stored.earlierErr
	}
	for _, exchange := range stored.earlier {
		stored.bytes += int64(proto.Size(exchange))
	}
	return stored, allowance.CountAtLeast(ctx, stored.bytes)
}

// eventBytes returns about how much of an entry a run keeps, apart from its payload. It looks only at the fields
// that can be large, which costs far less than proto.Size.
func eventBytes(entry *agent.Entry) int64 {
	event := entry.GetEvent()
	size := len(event.GetRunCreated().GetInput()) +
		len(event.GetMessageAdded().GetText()) +
		len(event.GetSummaryMade().GetSummary()) +
		len(event.GetToolCallResolved().GetArgumentsJson()) +
		len(event.GetTextDelta().GetText()) +
		len(event.GetReasoningDelta().GetText()) +
		len(event.GetToolCallFinished().GetResult().GetText()) +
		len(event.GetToolCallPending().GetCall().GetArgumentsJson()) +
		len(entry.GetDataJson())
	for _, call := range event.GetTurnFinished().GetToolCalls() {
		size += len(call.GetArgumentsJson())
	}
	return int64(size)
}

// payloadBytes returns the size of an entry's payload, if a run keeps that.
func payloadBytes(entry *agent.Entry) int64 {
	if isWholeResult(entry) {
		return 0
	}
	return queue.PayloadSize(entry)
}

// isWholeResult reports whether an entry's payload is a tool's whole result, and nothing that a model gets.
func isWholeResult(entry *agent.Entry) bool {
	return entry.GetEvent().GetToolCallFinished() != nil && !entry.GetHasMedia()
}

// grow fits the run's share to its log before a model request. It returns errOutgrown if there is no room.
func (x *execution) grow() error {
	log := x.run.journal.lock()
	bytes := max(log.bytes, queue.LeastRunBytes)
	hasProgressed := x.hasAskedModel || x.dispatcher.hasStarted(log)
	log.unlock()
	x.hasAskedModel = true
	if x.run.memory.Try(bytes) {
		return nil
	}
	// Each claim gets at least one turn or call, so that a run cannot go to and fro without progress. A harness would
	// lose its process, and a stateful server what it knows of the run.
	if hasProgressed && !x.models.hasHarness() && !x.run.hasConnectionHere() {
		return errOutgrown
	}
	x.run.memory.Force(bytes)
	return nil
}
