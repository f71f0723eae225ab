package agent

import (
	"cmp"
	"encoding/binary"
	"fmt"

	"github.com/cespare/xxhash/v2"
	"github.com/tidwall/gjson"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// RepeatLimits say how often a model may make the same call and get the same result. Zero is the
// default, and a negative number is no limit.
type RepeatLimits struct {
	WarnAfter int `json:"warn_after,omitempty"`
	FailAfter int `json:"fail_after,omitempty"`
}

const (
	defaultWarnAfter = 3
	defaultFailAfter = 10
)

func reached(count, limit, fallback int) bool { return limit >= 0 && count >= cmp.Or(limit, fallback) }

func repeatWarning(count int) string {
	return fmt.Sprintf("You have now made this same call %d times, with the same result. "+
		"Do not make it again: do something else, or give your answer.", count)
}

// repeats finds a model that is stuck. A call repeats an earlier one if it has the same tool, arguments and
// result, and either that one was in the step before, or no call since has shown anything new. So a loop over
// several calls is found too, and a write between reads that make progress is not.
type repeats struct {
	calls    map[uint64]repeat // by tool and arguments
	step     int
	lastNews int   // the latest step in which a call was new, or had a new result
	untold   *Call // the first call to get a warning, until a notice has said so
}

type repeat struct {
	result      uint64
	step, count int
}

// noteStep counts the calls of a step, all of which have ended.
func (m *Machine) noteStep(calls []*Call) {
	r := &m.repeats
	if r.calls == nil {
		r.calls = map[uint64]repeat{}
	}
	r.step++
	lastNews := r.lastNews
	for _, call := range calls {
		key, result := call.identity(), call.resultIdentity()
		before, seen := r.calls[key]
		count := 1
		switch {
		case !seen || before.result != result:
			r.lastNews = r.step
		case before.step == r.step:
			count = before.count
		case before.step == r.step-1 || lastNews <= before.step:
			count = before.count + 1
		}
		r.calls[key] = repeat{result: result, step: r.step, count: count}

		if limit := m.plan.Definition.Repeats.WarnAfter; m.mayNotRepeat(call) &&
			reached(count, limit, defaultWarnAfter) {
			call.repeats = count
			if !reached(count-1, limit, defaultWarnAfter) {
				r.untold = call
			}
		}
	}
}

// mayNotRepeat spares read-only tools, with which a model may rightly wait for something to change.
func (m *Machine) mayNotRepeat(call *Call) bool {
	tool := m.offer(call.task).tools[call.Name]
	return call.task.Handler != DirectTool && (tool == nil || !tool.ReadOnly)
}

// repeatStep returns the entries that a stuck model calls for, before any of its open calls is made.
func (m *Machine) repeatStep() []*Entry {
	r := &m.repeats
	if call := r.untold; call != nil {
		return []*Entry{Notice(runnelv1.NoticeKind_NOTICE_KIND_CALL_REPEATED, call.Name, repeatWarning(call.repeats))}
	}
	limit := m.plan.Definition.Repeats.FailAfter
	if !reached(r.step, limit, defaultFailAfter) {
		return nil
	}
	for _, call := range m.open {
		before := r.calls[call.identity()]
		continues := before.step == r.step || r.lastNews <= before.step
		if call.state == requested && continues && reached(before.count, limit, defaultFailAfter) &&
			m.mayNotRepeat(call) {
			return m.Close(Failf(runnelv1.EndReason_END_REASON_REPEATED_CALL,
				"the model made the same call of %s %d times, with the same result, and asked for it again; "+
					"the agent's repeats.fail_after sets that limit", call.Name, before.count))
		}
	}
	return nil
}

// identity is the same for calls of one tool whose arguments differ only in spacing and in the order of keys.
func (c *Call) identity() uint64 {
	return mix(xxhash.Sum64String(c.Name), hashJSON(gjson.Parse(c.Arguments), 0))
}

// resultIdentity is the same for results with the same text and media, including what the model was not shown.
func (c *Call) resultIdentity() uint64 {
	if stored := c.finish.GetResultHash(); stored != 0 {
		return stored
	}
	return xxhash.Sum64String(c.result.GetText())
}

// hashToStore covers a result's whole text and its media. It is 0 if the text in the log is all of those.
// The rest of an MCP result does not count, since its metadata may differ each time.
func (r Result) hashToStore(truncated bool) uint64 {
	var media uint64
	for _, block := range gjson.GetBytes(r.Whole, "content").ForEach {
		if data := cmp.Or(block.Get("data").Str, block.Get("resource.blob").Str); data != "" {
			media = mix(media, xxhash.Sum64String(data))
		}
	}
	if !truncated && media == 0 {
		return 0
	}
	return mix(xxhash.Sum64String(r.Text), media)
}

func hashJSON(value gjson.Result, depth int) (sum uint64) {
	const maxDepth = 64
	switch {
	case value.Type == gjson.String:
		return ^xxhash.Sum64String(value.Str)
	case value.Type != gjson.JSON || depth == maxDepth:
		return xxhash.Sum64String(value.Raw)
	}
	value.ForEach(func(key, member gjson.Result) bool {
		sum += mix(xxhash.Sum64String(key.String()), hashJSON(member, depth+1))
		return true
	})
	return sum
}

// mix combines two hashes so that their order matters, also within a sum.
func mix(a, b uint64) uint64 {
	var both [16]byte
	binary.LittleEndian.PutUint64(both[:8], a)
	binary.LittleEndian.PutUint64(both[8:], b)
	return xxhash.Sum64(both[:])
}
