package queue

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/runnel-dev/runnel/internal/store"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file hands out copies of what has ended, and drops it once it has been copied: see part.go.

const (
	// itemsPerRead is how many IDs of a batch's items are read in one call.
	itemsPerRead = 10_000
	// exportBytes is about the most that an export yields at a time.
	exportBytes = 8 << 20
)

// EndedRun is all that Redis has of a run that has ended, except the content of its chunks.
type EndedRun struct {
	ID      string
	Version Version

	Tenant, Agent        string
	User, Session, Batch string
	Labels               map[string]string
	State                runnelv1.RunState
	Ended                time.Time
	Request, Fingerprint string
	RetryOf, RetriedBy   string
	// Parent and Root are set for a child. Its Session and Batch are then those of its root.
	Parent, Root string

	Entries  [][]byte // for DecodeEntry
	Exchange []byte   // for DecodeExchange
	Chunks   []string // for ReadChunks
}

// endedRecord is the record of a run that has ended: see lua/lib/runs.lua.
type endedRecord struct {
	runRecord
	State     string `json:"state"`
	Ended     int64  `json:"ended"`
	RetriedBy string `json:"retried_by,omitempty"`
}

// IdleSession is a session that has none of its runs in Redis.
type IdleSession struct {
	Tenant, ID string
	Version    Version

	User    string
	Updated time.Time
	// Labels is nil if an earlier release stored the session, which then has the labels of its first run.
	Labels    map[string]string
	IsDeleted bool // it is kept only for its forks
	Record    []byte
	RunIDs    []string
	Pins      []string // the ID of each, followed by its value

	state string // what must be the same when it is dropped
}

// EndedBatch is a batch that has ended, and has none of its runs in Redis.
type EndedBatch struct {
	ID      string
	Version Version

	Tenant, User         string
	Request, Fingerprint string
	Ended                time.Time
	Retention            time.Duration // 0 if it has none of its own
	Record, Spec         []byte        // for DecodeBatch

	state string // what must be the same when it is dropped
}

// Survey says what a partition has for a history.
type Survey struct {
	Tenants      []string // those that may have something to move
	HasDeletions bool
}

// Survey fails with ErrBusy while another worker is moving the partition's runs. If it returns any tenant,
// other workers get that error until EndMoving is called, or nothing has been exported for some seconds.
func (part Part) Survey(ctx context.Context) (survey Survey, _ error) {
	reply, err := part.p.runner.Call(ctx, "survey_moves")
	reply.Scan(&survey.Tenants, &survey.HasDeletions)
	return survey, err
}

// EndMoving lets other workers move the partition's runs.
func (part Part) EndMoving(ctx context.Context) error {
	_, err := part.p.runner.Call(ctx, "unlock_moving")
	return err
}

// exported is a run, a session or a batch, which knows how much memory it takes.
type exported interface{ size() int }

func (r EndedRun) size() (bytes int) {
	for _, entry := range r.Entries {
		bytes += len(entry)
	}
	return bytes + len(r.Exchange)
}

func (s IdleSession) size() int { return (len(s.RunIDs) + len(s.Pins)) * idDigits }

func (b EndedBatch) size() int { return len(b.Spec) }

// exportSlices repeats an export operation from the start of its index, and yields what it finds. A reply is
// bounded only in its compressed size, so its rows may come in several slices.
func exportSlices[T exported](
	ctx context.Context, p *partition, op func(after string) store.Op, decodeRow func(store.Reply, Version) (T, error),
) iter.Seq2[[]T, error] {
	return func(yield func([]T, error) bool) {
		for after, more := "", true; more; more = after != "" {
			next := op(after)
			reply, err := p.runner.Call(ctx, next.Name, next.Args...)
			var version int64
			var rows store.Reply
			reply.Scan(&after, &version, &rows)
			for len(rows) > 0 || err != nil {
				var slice []T
				for size := 0; len(rows) > 0 && size < exportBytes && err == nil; rows = rows[1:] {
					var one T
					one, err = decodeRow(rows.Row(0), Version(version))
					slice = append(slice, one)
					size += one.size()
				}
				if !yield(slice, err) || err != nil {
					return
				}
			}
		}
	}
}

// ExportRuns yields a tenant's runs that were made before a time and have been ended for a while, a few MiB at a time.
func (part Part) ExportRuns(
	ctx context.Context, tenant string, madeBefore time.Time, idle time.Duration,
) iter.Seq2[[]EndedRun, error] {
	decodeRow := func(row store.Reply, version Version) (EndedRun, error) {
		return part.p.decodeEndedRun(ctx, row, version)
	}
	return func(yield func([]EndedRun, error) bool) {
		for _, state := range slices.Sorted(maps.Keys(endedStates())) {
			op := func(after string) store.Op {
				before := firstIDAt(runKind, madeBefore)
				return store.NewOp("export_runs", tenant, state, after, before, idle.Milliseconds())
			}
			for runs, err := range exportSlices(ctx, part.p, op, decodeRow) {
				if !yield(runs, err) || err != nil {
					return
				}
			}
		}
	}
}

// decodeEndedRun also reads the rest of a log that did not fit in the row.
func (p *partition) decodeEndedRun(ctx context.Context, row store.Reply, version Version) (EndedRun, error) {
	var id string
	var recordJSON, exchange []byte
	var entries, fields []string
	var isWhole bool
	row.Scan(&id, &recordJSON, &entries, &isWhole, &fields, &exchange)
	for !isWhole {
		reply, err := p.runner.Call(ctx, "read_log", "", id, len(entries), false, p.opts.Lease.Milliseconds())
		if err != nil {
			return EndedRun{}, err
		}
		page := scanLogPage(reply)
		entries = append(entries, page.entries...)
		isWhole = int64(len(entries)) >= page.length
	}

	var record endedRecord
	if err := json.Unmarshal(recordJSON, &record); err != nil {
		return EndedRun{}, fmt.Errorf("the record of %s is damaged: %w", id, err)
	}
	run := EndedRun{
		ID: id, Version: version,
		Tenant: record.Tenant, Agent: record.Agent, Session: cmp.Or(record.Session, record.RootSession),
		Batch: record.Batch, Parent: record.Parent, Root: record.Root,
		State: apiStates[record.State], Ended: time.UnixMilli(record.Ended),
		Request: record.Request, Fingerprint: record.Fingerprint, RetryOf: record.RetryOf, RetriedBy: record.RetriedBy,
		Entries: make([][]byte, len(entries)), Exchange: exchange,
	}
	run.Labels, run.User = parseLabelLines(record.Labels)
	for i, entry := range entries {
		run.Entries[i] = unpackEntry([]byte(entry))
	}
	for _, field := range fields {
		if field != exchangeField {
			run.Chunks = append(run.Chunks, strings.TrimSuffix(field, packedSuffix))
		}
	}
	return run, nil
}

// DropRuns removes exported runs from Redis, except those that have changed since.
func (part Part) DropRuns(ctx context.Context, runs []EndedRun) error {
	list := make(store.List, 0, 2*len(runs))
	newest := ""
	for _, run := range runs {
		list = append(list, run.ID, run.RetriedBy)
		newest = max(newest, run.ID)
	}
	_, err := part.p.runner.Call(ctx, "drop_runs", newest, list)
	return err
}

// ExportSessions yields a tenant's sessions that have been idle for a while, some at a time.
func (part Part) ExportSessions(
	ctx context.Context, tenant string, idle time.Duration,
) iter.Seq2[[]IdleSession, error] {
	op := func(after string) store.Op { return store.NewOp("export_sessions", tenant, after, idle.Milliseconds()) }
	return exportSlices(ctx, part.p, op, func(row store.Reply, version Version) (IdleSession, error) {
		session := IdleSession{Tenant: tenant, Version: version}
		row.Scan(&session.ID, &session.state, &session.Record, &session.RunIDs, &session.Pins)
		record, err := decodeSessionRecord(session.ID, session.Record)
		session.User = record.User
		session.Updated = time.UnixMilli(record.Updated)
		session.Labels = record.labels()
		session.IsDeleted = record.Deleted
		return session, err
	})
}

// DropSessions is DropRuns for some sessions of one tenant.
func (part Part) DropSessions(ctx context.Context, sessions []IdleSession) error {
	list := make(store.List, 0, 2*len(sessions))
	for _, session := range sessions {
		list = append(list, session.ID, session.state)
	}
	_, err := part.p.runner.Call(ctx, "drop_sessions", sessions[0].Tenant, list)
	return err
}

// ExportBatches yields a tenant's batches that have been ended for a while, some at a time.
func (part Part) ExportBatches(ctx context.Context, tenant string, idle time.Duration) iter.Seq2[[]EndedBatch, error] {
	op := func(after string) store.Op { return store.NewOp("export_batches", tenant, after, idle.Milliseconds()) }
	return exportSlices(ctx, part.p, op, func(row store.Reply, version Version) (EndedBatch, error) {
		batch := EndedBatch{Tenant: tenant, Version: version}
		row.Scan(&batch.ID, &batch.state, &batch.Record, &batch.Spec)
		var record wholeBatchRecord
		if err := json.Unmarshal(batch.Record, &record); err != nil {
			return batch, fmt.Errorf("batch %s is damaged: %w", batch.ID, err)
		}
		_, batch.User = parseLabelLines(record.Labels)
		batch.Request = record.Request
		batch.Fingerprint = record.Fingerprint
		batch.Ended = time.UnixMilli(record.Ended)
		batch.Retention = retentionOf(record.Retention)
		return batch, nil
	})
}

// retentionOf reads a batch's retention. Release 0.1.0 stored the longest with the wrong sign.
func retentionOf(millis int64) time.Duration {
	const longest = 200 * 365 * 24 * time.Hour
	return time.Duration(min(max(millis, -millis), longest.Milliseconds())) * time.Millisecond
}

// ExportItems returns the IDs of all of an exported batch's items.
func (part Part) ExportItems(ctx context.Context, batch EndedBatch) (items []string, _ error) {
	for {
		lease := part.p.opts.Lease.Milliseconds()
		reply, err := part.p.runner.Call(ctx, "read_batch", "", batch.ID, len(items), itemsPerRead, lease)
		var record, spec string
		var page []string
		reply.Scan(&record, &spec, &page)
		items = append(items, page...)
		if err != nil || len(page) < itemsPerRead {
			return items, err
		}
	}
}

// DropBatch is DropRuns for a batch.
func (part Part) DropBatch(ctx context.Context, batch EndedBatch) error {
	_, err := part.p.runner.Call(ctx, "drop_batch", batch.ID, batch.state)
	return err
}
