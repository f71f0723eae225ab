package queue

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/runsignal"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// NewRun is a run to be stored. Its names must be free of control characters.
type NewRun struct {
	Created     *storev1.Entry   // the first entry, with its origin
	Rest        []*storev1.Entry // for a retry: the entries that follow it, payloads included
	Fingerprint string           // tells a repeated request from another with the same request ID
	MaxQueued   int              // the tenant's limit on queued runs; 0 is none
	Capped      bool             // the tenant has a limit on running runs
}

// runRecord is the part of a run's record that Go writes: see lua/lib/3_runs.lua.
type runRecord struct {
	Tenant      string `json:"tenant"`
	Agent       string `json:"agent"`
	Session     string `json:"session,omitempty"`
	Batch       string `json:"batch,omitempty"`
	Labels      string `json:"labels,omitempty"`
	Request     string `json:"request,omitempty"`
	Fingerprint string `json:"fingerprint,omitempty"`
	Watchers    string `json:"watchers,omitempty"`
	RetryOf     string `json:"retry_of,omitempty"`
}

func (n NewRun) record() runRecord {
	origin := n.Created.GetOrigin()
	request := origin.GetRequest()
	record := runRecord{
		Tenant: origin.GetTenant(), Agent: n.Created.GetEvent().GetRunCreated().GetAgent(),
		Session: request.GetSessionId(), Batch: origin.GetBatchId(), RetryOf: origin.GetRetryOf(),
		Labels: strings.Join(labelLines(request.GetLabels(), request.GetUser()), "\n"), Fingerprint: n.Fingerprint,
	}
	if request.GetRequestId() != "" {
		record.Request = record.Tenant + "\n" + record.Session + "\n" + request.GetRequestId()
	}
	return record
}

// labelLines returns what a run can be found by. Its user is indexed as a label with an empty key.
func labelLines(labels map[string]string, user string) (lines []string) {
	for key, value := range labels {
		lines = append(lines, key+"="+value)
	}
	if user != "" {
		lines = append(lines, "="+user)
	}
	return lines
}

// toJSON encodes one of this package's records, which cannot fail.
func toJSON(v any) []byte {
	data, _ := json.Marshal(v)
	return data
}

var busyPolicies = map[runnelv1.BusyPolicy]string{
	runnelv1.BusyPolicy_BUSY_POLICY_REJECT:    "reject",
	runnelv1.BusyPolicy_BUSY_POLICY_INTERRUPT: "interrupt",
}

// Create stores a run and returns its ID. If its request ID is taken by the same request, it
// returns that run's ID instead, and created is false. The same goes for a second retry of one run.
func (q *Queue) Create(ctx context.Context, run NewRun) (id string, created bool, err error) {
	p := q.placeRun(run)
	fresh := p.newID(runKind)
	id, _, err = p.create(ctx, fresh, run, "")
	return id, id == fresh, err
}

// CreateAndWatch is Create followed by Watch from the start, without the second round trip.
func (q *Queue) CreateAndWatch(ctx context.Context, run NewRun, send func(*runnelv1.Event) error) error {
	p := q.placeRun(run)
	fresh := p.newID(runKind)
	tenant := run.Created.GetOrigin().GetTenant()
	w := p.hub.add(fresh, 1, false)
	defer p.hub.remove(w)
	id, first, err := p.create(ctx, fresh, run, q.node)
	if err != nil {
		return err
	}
	if id != fresh {
		return q.Watch(ctx, tenant, id, 0, send)
	}
	if err := send(first); err != nil {
		return err
	}
	return p.follow(ctx, tenant, w, 1, true, send)
}

func (p *partition) create(ctx context.Context, id string, run NewRun, watcher string) (string, *runnelv1.Event, error) {
	writes, size, err := encodeAll(id, 0, append([]*storev1.Entry{run.Created}, run.Rest...))
	if err != nil {
		return "", nil, err
	}
	record := run.record()
	record.Watchers = watcher
	request, encoded, full := run.Created.GetOrigin().GetRequest(), toJSON(record), flag(!p.store.Admit(size))
	var r reply
	err = p.withinQuota(ctx, queuedRuns(record.Tenant, run.MaxQueued), 1,
		func(ctx context.Context, within bound) (err error) {
			args := append(make([]any, 0, 9), id, encoded, request.GetUser(), busyPolicies[request.GetOnBusy()], full)
			args = append(args, within.most, within.isShare)
			r, err = p.writer.submit(ctx, op{"create", appendWrites(args, writes)}, size)
			return err
		})
	if err != nil {
		return "", nil, err
	}
	return r.text(0), writes[0].event, nil
}

// Log is a run as stored.
type Log struct {
	State     runnelv1.RunState
	Entries   []*storev1.Entry   // without the payloads that LoadPayloads fetches
	Signals   []runsignal.Signal // in the order in which they were stored
	RetriedBy string             // the run that continues it, if any
}

func toSignals(pairs reply) (signals []runsignal.Signal) {
	for i := 0; i < len(pairs); i += 2 {
		signals = append(signals, runsignal.Signal{Key: pairs.text(i), Value: pairs.text(i + 1)})
	}
	slices.SortFunc(signals, func(a, b runsignal.Signal) int { return strings.Compare(a.Key, b.Key) })
	return signals
}

var states = map[string]runnelv1.RunState{
	"held":      runnelv1.RunState_RUN_STATE_QUEUED,
	"queued":    runnelv1.RunState_RUN_STATE_QUEUED,
	"running":   runnelv1.RunState_RUN_STATE_RUNNING,
	"waiting":   runnelv1.RunState_RUN_STATE_WAITING,
	"succeeded": runnelv1.RunState_RUN_STATE_SUCCEEDED,
	"failed":    runnelv1.RunState_RUN_STATE_FAILED,
	"cancelled": runnelv1.RunState_RUN_STATE_CANCELLED,
}

func stateName(state runnelv1.RunState) string {
	return strings.ToLower(strings.TrimPrefix(state.String(), "RUN_STATE_"))
}

// page reads some entries after a sequence, and the log's length.
func (p *partition) page(ctx context.Context, tenant, id string, after int64, watch bool) (*Log, int64, error) {
	r, err := p.call(ctx, "read", tenant, id, after, flag(watch))
	if err != nil {
		return nil, 0, err
	}
	log := &Log{State: states[r.text(0)], Signals: toSignals(r.list(2)), RetriedBy: r.text(4)}
	entries := r.list(3)
	for i := range entries {
		entry, err := decode(id, after+int64(i)+1, entries.bytes(i))
		if err != nil {
			return nil, 0, err
		}
		log.Entries = append(log.Entries, entry)
	}
	return log, r.int(1), nil
}

// Read returns a run's state and the entries after a sequence, as they stood at one moment.
// Here and below, another tenant's run is ErrNotFound, and an empty tenant stands for any.
func (q *Queue) Read(ctx context.Context, tenant, id string, after int64) (*Log, error) {
	p, err := q.locate(runKind, id)
	if err != nil {
		return nil, err
	}
	var entries []*storev1.Entry
	for {
		log, length, err := p.page(ctx, tenant, id, after+int64(len(entries)), false)
		if err != nil {
			return nil, err
		}
		if length == 0 && after == 0 {
			return nil, errNoLog(id)
		}
		entries = append(entries, log.Entries...)
		if after+int64(len(entries)) >= length {
			log.Entries = entries
			return log, nil
		}
	}
}

// Signal stores a request for a run's owner, waking the run if it waits, and returns the value
// that stands under the key.
func (q *Queue) Signal(ctx context.Context, tenant, id, key, value string) (string, error) {
	r, err := q.callRun(ctx, id, "signal", tenant, id, key, value, flag(false))
	if err != nil {
		return "", err
	}
	return r.text(0), nil
}

// SignalNext is Signal under a new key: the prefix and a number from Redis. Keys with one prefix sort
// in the order in which they were stored, whatever the senders' clocks say.
func (q *Queue) SignalNext(ctx context.Context, tenant, id, prefix, value string) error {
	_, err := q.callRun(ctx, id, "signal", tenant, id, prefix+"n", value, flag(true))
	return err
}

// End appends a run's last entries in place of a worker. It fails with ErrLost if the run has an
// owner, or if its log no longer ends at after. So it does if the log has already ended, which a
// worker must see to: see [Claim.FinishIfEnded].
func (q *Queue) End(ctx context.Context, id string, after int64, entries []*storev1.Entry, turn *storev1.Exchange) error {
	p, err := q.locate(runKind, id)
	if err != nil {
		return err
	}
	tail, _, err := p.page(ctx, "", id, max(after-1, 0), false)
	if err != nil {
		return err
	}
	if len(tail.Entries) > 0 && tail.Entries[0].GetEvent().GetRunFinished() != nil {
		return ErrLost
	}
	writes, _, err := encodeAll(id, after, entries)
	if err != nil {
		return err
	}
	last := &writes[len(writes)-1]
	if err := last.addTurn(turn); err != nil {
		return err
	}
	then := endingOf(entries[len(entries)-1])
	if _, err := p.call(ctx, "close", appendWrites([]any{id, after, then.To, then.Guards}, writes)...); err != nil {
		return err
	}
	p.hub.deliverWrites(id, writes)
	return nil
}

// Delete deletes an ended run.
func (q *Queue) Delete(ctx context.Context, tenant, id string) error {
	_, err := q.callRun(ctx, id, "delete", tenant, id)
	return err
}

// callRun runs an operation in a run's partition.
func (q *Queue) callRun(ctx context.Context, id, name string, args ...any) (reply, error) {
	p, err := q.locate(runKind, id)
	if err != nil {
		return nil, err
	}
	return p.call(ctx, name, args...)
}

// Plan returns the plan stored under a hash in a run's partition.
func (q *Queue) Plan(ctx context.Context, runID string, hash []byte) ([]byte, error) {
	r, err := q.callRun(ctx, runID, "plan", hash, "")
	if err != nil {
		return nil, err
	}
	return []byte(r.text(0)), nil
}
