package agent

import (
	"cmp"
	"encoding/binary"
	"fmt"

	"github.com/cespare/xxhash/v2"
	"github.com/tidwall/gjson"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// RepeatLimits say how often a model may make the same call and get the same result. Zero stands for the default,
// and a negative number for no limit.
type RepeatLimits struct {
	WarnAfter int `json:"warn_after,omitempty"`
	FailAfter int `json:"fail_after,omitempty"`
}

const (
	defaultWarnAfter = 3
	defaultFailAfter = 10
)

func (l RepeatLimits) warnsAt(count int) bool {
	return l.WarnAfter >= 0 && count >= cmp.Or(l.WarnAfter, defaultWarnAfter)
}

func (l RepeatLimits) failsAt(count int) bool {
	return l.FailAfter >= 0 && count >= cmp.Or(l.FailAfter, defaultFailAfter)
}

func repeatWarning(count int) string {
	return fmt.Sprintf("You have now made this same call %d times, with the same result. "+
		"Do not make it again: do something else, or give your answer.", count)
}

// A repeatDetector finds a model that is stuck making the same call.
//
// A call counts as a repeat if an earlier call had the same tool, arguments and result, and the run has not moved on
// in between. It has moved on if a turn between the two made progress, which means a new call or a new result. So a
// loop over several calls is found, but the same write between reads of new pages is not a repeat.
type repeatDetector struct {
	limits RepeatLimits
	tools  *toolbox

	seen         map[uint64]seenCall // by the hash of the tool and arguments
	turn         int                 // how many turns with calls there have been
	lastProgress int                 // the latest turn that made progress
	// unreported is a call whose result has just got its first warning, until a notice has told clients so.
	unreported *Call
}

// seenCall is the latest call with a certain tool and arguments.
type seenCall struct {
	resultHash uint64
	turn       int
	count      int // how many times in a row it has had this result
}

func (d *repeatDetector) reset() { *d = repeatDetector{limits: d.limits, tools: d.tools} }

// noteTurn counts the calls of a turn, all of which have finished. It adds a warning to the result of each call that
// has been repeated too often.
func (d *repeatDetector) noteTurn(calls []*Call) {
	if d.seen == nil {
		d.seen = map[uint64]seenCall{}
	}
	d.turn++
	earlierProgress := d.lastProgress
	for _, call := range calls {
		key := call.hash()
		resultHash := call.resultHash()
		before, known := d.seen[key]
		count := 1
		switch {
		case !known || before.resultHash != resultHash:
			d.lastProgress = d.turn
		case before.turn == d.turn: // the same call twice in one turn counts once
			count = before.count
		case before.turn == d.turn-1 || earlierProgress <= before.turn:
			count = before.count + 1
		}
		d.seen[key] = seenCall{resultHash: resultHash, turn: d.turn, count: count}

		if d.limits.warnsAt(count) && d.limitsApplyTo(call) {
			call.outcome.repeats = count
			if !d.limits.warnsAt(count - 1) {
				d.unreported = call
			}
		}
	}
}

// limitsApplyTo is false for a call that no model made. It is also false for a read-only tool, which a model may
// rightly poll until something changes.
func (d *repeatDetector) limitsApplyTo(call *Call) bool {
	tool := d.tools.find(call.task, call.Name)
	return !call.isDirect() && (tool == nil || !tool.ReadOnly)
}

// notice returns the entry that tells clients that the model has been warned, or nil if none is due.
func (d *repeatDetector) notice() *Entry {
	call := d.unreported
	if call == nil {
		return nil
	}
	return Notice(runnelv1.NoticeKind_NOTICE_KIND_CALL_REPEATED, call.Name, repeatWarning(call.outcome.repeats))
}

// failure returns why the run must end if one of the calls that are about to be made is a repeat too many, or nil.
func (d *repeatDetector) failure(calls []*Call) *Failure {
	if !d.limits.failsAt(d.turn) {
		return nil // no count exceeds the number of turns, so a short run need not hash anything here
	}
	for _, call := range calls {
		if call.state != requested {
			continue
		}
		before := d.seen[call.hash()]
		stuck := before.turn == d.turn || d.lastProgress <= before.turn
		if stuck && d.limits.failsAt(before.count) && d.limitsApplyTo(call) {
			return Failf(runnelv1.EndReason_END_REASON_REPEATED_CALL,
				"the model made the same call of %s %d times, with the same result, and asked for it again; "+
					"the agent's repeats.fail_after sets that limit", call.Name, before.count)
		}
	}
	return nil
}

// hash is the same for calls of one tool whose arguments differ only in spacing and in the order of keys.
func (c *Call) hash() uint64 {
	return combineHashes(xxhash.Sum64String(c.Name), hashJSON(gjson.Parse(c.Arguments), 0))
}

// resultHash is the same for results with the same text and media, including any part that the model was not shown.
func (c *Call) resultHash() uint64 {
	if stored := c.outcome.entry.GetResultHash(); stored != 0 {
		return stored
	}
	return xxhash.Sum64String(c.outcome.result.GetText())
}

// hashToStore returns a hash of a result's whole text and its media. It returns 0 if the event's text is the whole
// result, since that text can be hashed later. A result's metadata is left out, because it may differ every time.
func (r Result) hashToStore(truncated bool) uint64 {
	var media uint64
	for _, block := range gjson.GetBytes(r.Whole, "content").ForEach {
		if data := cmp.Or(block.Get("data").Str, block.Get("resource.blob").Str); data != "" {
			media = combineHashes(media, xxhash.Sum64String(data))
		}
	}
	if !truncated && media == 0 {
		return 0
	}
	return combineHashes(xxhash.Sum64String(r.Text), media)
}

// maxJSONDepth bounds recursion into a model's arguments.
const maxJSONDepth = 64

// hashJSON hashes a JSON value. It adds up the hashes of an object's members, so their order does not matter.
func hashJSON(value gjson.Result, depth int) (sum uint64) {
	switch {
	case value.Type == gjson.String:
		return ^xxhash.Sum64String(value.Str) // inverted, so that "1" differs from 1
	case value.Type != gjson.JSON || depth == maxJSONDepth:
		return xxhash.Sum64String(value.Raw)
	}
	value.ForEach(func(key, member gjson.Result) bool {
		sum += combineHashes(xxhash.Sum64String(key.String()), hashJSON(member, depth+1))
		return true
	})
	return sum
}

// combineHashes hashes a pair of hashes. Unlike with a sum, the order of the two matters.
func combineHashes(a, b uint64) uint64 {
	var both [16]byte
	binary.LittleEndian.PutUint64(both[:8], a)
	binary.LittleEndian.PutUint64(both[8:], b)
	return xxhash.Sum64(both[:])
}
