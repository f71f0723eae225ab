package rig

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/scripted"
)

// An errand is a run's input, and tells the model what to do: "[job-7 look+charge,note]" is two
// calls at once, then a third, then the answer. So the model needs no state.
type errand struct {
	job   string
	steps [][]string // the tools to call at once, by their own names
}

var errandPattern = regexp.MustCompile(`\[(job-\d+) ([a-z+,]*)\]`)

// newErrand takes steps that are each a tool, or several joined by "+".
func newErrand(job string, steps ...string) errand {
	e := errand{job: job}
	for _, step := range steps {
		var names []string
		for tool := range strings.SplitSeq(step, "+") {
			names = append(names, ownName(tool))
		}
		e.steps = append(e.steps, names)
	}
	return e
}

// errandsIn returns the errands that a text holds.
func errandsIn(text string) (errands []errand) {
	for _, match := range errandPattern.FindAllStringSubmatch(text, -1) {
		e := errand{job: match[1]}
		for step := range strings.FieldsFuncSeq(match[2], func(r rune) bool { return r == ',' }) {
			e.steps = append(e.steps, strings.Split(step, "+"))
		}
		errands = append(errands, e)
	}
	return errands
}

func (e errand) String() string {
	var steps []string
	for _, step := range e.steps {
		steps = append(steps, strings.Join(step, "+"))
	}
	return fmt.Sprintf("[%s %s]", e.job, strings.Join(steps, ","))
}

// arguments returns those of the kth call of the ith step. No other call has the same.
func (e errand) arguments(i, k int) string { return Arguments(fmt.Sprintf("%s/%d.%d", e.job, i, k)) }

func jobOf(key string) string {
	job, _, _ := strings.Cut(key, "/")
	return job
}

// saveEvery keeps the calls that take turns few enough that no queue grows without a fault.
const saveEvery = 20

func randomSteps(random *rand.Rand) []string {
	tools := []string{Look, Look, Note, Note, Charge, Charge, Charge, Refund}
	steps := make([]string, random.IntN(4))
	for i := range steps {
		calls := make([]string, max(1, random.IntN(4)))
		for k := range calls {
			calls[k] = tools[random.IntN(len(tools))]
			if random.IntN(saveEvery) == 0 {
				calls[k] = Save
			}
		}
		steps[i] = strings.Join(calls, "+")
	}
	return steps
}

// maxAsks is how often the model asks for one unsafe call.
const maxAsks = 3

// progress is what the model can tell from a conversation.
type progress struct {
	errand
	earlierJobs []string
	offered     []string
	receipts    []string
	asks        map[string]int  // by arguments
	unknown     map[string]bool // by arguments: the latest result says that the outcome is unknown
}

// progressOf returns nil if the conversation holds no errand.
func progressOf(c scripted.Conversation) *progress {
	p := &progress{offered: c.ToolNames(), asks: map[string]int{}, unknown: map[string]bool{}}
	var calls []model.Call
	for _, message := range c.Messages {
		calls = append(calls, message.Calls...)
		if message.Role != model.User {
			continue
		}
		for _, next := range errandsIn(message.Text) {
			if p.job != "" {
				p.earlierJobs = append(p.earlierJobs, p.job)
			}
			p.errand, calls = next, nil
		}
	}
	if p.job == "" {
		return nil
	}
	for i, result := range c.Results() {
		arguments := calls[i].Arguments
		p.asks[arguments]++
		p.unknown[arguments] = strings.Contains(result.Text, "outcome is unknown")
		if strings.HasPrefix(result.Text, receiptPrefix) {
			p.receipts = append(p.receipts, result.Text)
		}
	}
	return p
}

// wants reports whether the model asks for a call. Like a careless real one, it asks for an unsafe
// call again when it is told that the outcome is unknown.
func (p *progress) wants(tool, arguments string) bool {
	asks := p.asks[arguments]
	return asks == 0 || unsafe(toolOf(tool)) && p.unknown[arguments] && asks < maxAsks
}

// nextTurn returns the calls of the first step that is not done, or else the answer.
func (p *progress) nextTurn() scripted.Reply {
	for i, step := range p.steps {
		reply := scripted.Say(strings.SplitAfter(remark(p.job), " ")...)
		for k, name := range step {
			at := slices.IndexFunc(p.offered, func(tool string) bool { return ownName(tool) == name })
			if at < 0 {
				return scripted.Fail(http.StatusBadRequest, "no server offers the tool "+name)
			}
			if p.wants(p.offered[at], p.arguments(i, k)) {
				reply = reply.Call(p.offered[at], p.arguments(i, k))
			}
		}
		if len(reply.Calls) > 0 {
			return reply
		}
	}
	return scripted.Say(answer(p.job, p.receipts), historyMark, strings.Join(p.earlierJobs, " "), ".")
}

// remark is the text of a turn that calls tools.
func remark(job string) string { return "Still working on " + job }

// The last turn is answer, historyMark, and the session's earlier jobs as the model saw them.
func answer(job string, receipts []string) string { return fmt.Sprint(job, " got ", receipts) }

const historyMark = " after: "
