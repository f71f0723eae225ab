package queue

import (
	"context"
	"strings"
	"time"

	"github.com/runnel-dev/runnel/internal/store"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const (
	createOp      = "create"
	createAgainOp = "create_again"
)

// NewRun is a run to be stored. Its names must be free of control characters.
type NewRun struct {
	Created     *storev1.Entry   // the first entry, with its origin
	Rest        []*storev1.Entry // for a retry: the entries that follow it, payloads included
	Fingerprint string           // tells a repeated request from another with the same request ID
	MaxQueued   int              // the tenant's limit on queued runs; 0 is none
	Capped      bool             // the tenant has a limit on running runs
	Asked       Asked            // set if history has been asked about its request ID and its session

	// Failure is the run_finished of an item that never runs.
	Failure *storev1.Entry
	// Ticket, if it is set, must not be void, and is used up by the run.
	Ticket Ticket
	// BeginsSession says that the run is refused unless its session is new.
	BeginsSession bool
	// Settings is set if messages can join the run. It has a word for the agent and for each setting of the request,
	// which is the same for equal values. See lua/ops/create.lua.
	Settings []string
	// Message is a signal's value. If it is set, and the session's run in progress can take messages and has all of
	// the Settings, that run gets the signal and no run is stored.
	Message string
}

// runRecord is the part of a run's record that Go writes: see lua/lib/runs.lua.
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
	Settings    string `json:"settings,omitempty"`
	Steers      bool   `json:"steers,omitempty"`
	Start       int64  `json:"start,omitempty"`
	Ticket      Ticket `json:"ticket,omitzero"` // it is not stored with the run
	Parent      string `json:"parent,omitempty"`
	Call        string `json:"call,omitempty"`
	Root        string `json:"root,omitempty"`
	RootSession string `json:"root_session,omitempty"`

	Asks map[string]bool `json:"asks,omitempty"`
}

func (n NewRun) record() runRecord {
	origin := n.Created.GetOrigin()
	request := origin.GetRequest()
	record := runRecord{
		Tenant:      origin.GetTenant(),
		Agent:       n.Created.GetEvent().GetRunCreated().GetAgent(),
		Session:     request.GetSessionId(),
		Batch:       origin.GetBatchId(),
		Labels:      strings.Join(labelLines(request.GetLabels(), request.GetUser()), "\n"),
		Fingerprint: n.Fingerprint,
		Ticket:      n.Ticket,
		RetryOf:     origin.GetRetryOf(),
		Settings:    strings.Join(n.Settings, " "),
		Steers:      request.GetOnBusy() == runnelv1.BusyPolicy_BUSY_POLICY_STEER,
	}
	record.Request = n.Request()
	record.Asks = trackAsks(n.Rest).open
	if start := request.GetStartTime(); start != nil {
		record.Start = start.AsTime().Add(time.Millisecond - 1).UnixMilli() // rounded up, so that it is never early
	}
	return record
}

// Request returns the run's request ID with its scope, or "" if it has none.
func (n NewRun) Request() string {
	origin := n.Created.GetOrigin()
	request := origin.GetRequest()
	if request.GetRequestId() == "" {
		return ""
	}
	return origin.GetTenant() + "\n" + request.GetSessionId() + "\n" + request.GetRequestId()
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

// parseLabelLines undoes labelLines, from the lines as a record has them.
func parseLabelLines(text string) (labels map[string]string, user string) {
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), "=")
		if key == "" {
			user = value
			continue
		}
		if labels == nil {
			labels = map[string]string{}
		}
		labels[key] = value
	}
	return labels, user
}

// busyPolicies are the words that lua/ops/create.lua knows. With any other, a run waits for those before it.
var busyPolicies = map[runnelv1.BusyPolicy]string{
	runnelv1.BusyPolicy_BUSY_POLICY_REJECT:    "reject",
	runnelv1.BusyPolicy_BUSY_POLICY_INTERRUPT: "interrupt",
}

// onBusy returns what lua/ops/create.lua does about the run's session.
func (n NewRun) onBusy() string {
	if n.BeginsSession {
		return "begin"
	}
	return busyPolicies[n.Created.GetOrigin().GetRequest().GetOnBusy()]
}

// Create stores a run and returns its ID. If the same request has been made before under its request ID, it
// returns that run's ID instead, and created is false. The same goes for a second retry of one run,
// for a ticket that is used, and for a message that joins a run in progress.
// It fails with ErrMoved if history may have the run's request ID or its session.
func (q *Queue) Create(ctx context.Context, run NewRun) (id string, created bool, err error) {
	p := q.partitionForRun(run)
	fresh := newID(runKind, p.index)
	id, err = p.create(ctx, fresh, run, "")
	return id, id == fresh, err
}

// CreateAndWatch is Create followed by Watch from the start, without the second round trip.
func (q *Queue) CreateAndWatch(ctx context.Context, run NewRun, send func(*runnelv1.Event) error) error {
	p := q.partitionForRun(run)
	fresh := newID(runKind, p.index)
	tenant := run.Created.GetOrigin().GetTenant()
	// The watch comes first, because the call that stores the run may also claim it.
	w := p.hub.add(fresh, 1, false)
	defer p.hub.remove(w)
	id, err := p.create(ctx, fresh, run, q.Node())
	if err != nil {
		return err
	}
	if id != fresh {
		return q.Watch(ctx, tenant, id, 0, send)
	}
	if err := send(run.Created.GetEvent()); err != nil {
		return err
	}
	f := follower{p: p, watch: w, tenant: tenant, sent: 1, runExists: true}
	return f.follow(ctx, send)
}

// create returns the ID of the run that stands for the request. watcher is a node that wants its events, or "".
func (p *partition) create(ctx context.Context, id string, run NewRun, watcher string) (storedID string, _ error) {
	stampCreation(id, run.Created)
	writes, size, err := encodeAll(id, 0, append([]*storev1.Entry{run.Created}, run.Rest...))
	if err != nil {
		return "", err
	}
	record := run.record()
	record.Watchers = watcher
	recordJSON := toJSON(record)
	request := run.Created.GetOrigin().GetRequest()
	storeIsFull := !p.store.Admit(size)
	var reply store.Reply
	add := func(ctx context.Context, within bound) (err error) {
		args := argsWithWrites(writes, id, recordJSON, request.GetUser(), run.onBusy(), run.Message,
			run.Asked.arg(), storeIsFull, within.most, within.isShare)
		reply, err = p.writer.submit(ctx, store.Op{Name: createOp, Args: args}, size)
		return err
	}
	err = p.withinQuota(ctx, queuedRuns(record.Tenant, run.MaxQueued), 1, add)
	reply.Scan(&storedID)
	return storedID, p.explainFull(err, "a new run")
}
