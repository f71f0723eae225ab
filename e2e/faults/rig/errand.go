package rig

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strings"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/scripted"
)

// An errand is a run's input, and tells the model what to do: "[job-7 look+charge,note]" is two
// calls at once, then a third, then the answer. So the model needs no state.
var errandPattern = regexp.MustCompile(`\[(job-\d+) ([a-z+,]*)\]`)

func errand(job string, steps ...string) string {
	return fmt.Sprintf("[%s %s]", job, strings.ReplaceAll(strings.Join(steps, ","), toolPrefix, ""))
}

func randomSteps(random *rand.Rand) []string {
	tools := []string{Look, Look, Note, Note, Charge, Charge, Charge, Refund}
	steps := make([]string, random.IntN(4))
	for i := range steps {
		calls := make([]string, max(1, random.IntN(4)))
		for k := range calls {
			calls[k] = tools[random.IntN(len(tools))]
		}
		steps[i] = strings.Join(calls, "+")
	}
	return steps
}

// maxAsks is how often the model asks for one unsafe call.
const maxAsks = 3

// carryOut is the model's next turn. Like a careless real one, it asks for an unsafe call again
// when it is told that the outcome is unknown.
func carryOut(c scripted.Conversation) (job string, reply scripted.Reply) {
	var jobs []string
	var steps string
	var calls []model.Call
	for _, message := range c.Messages {
		if calls = append(calls, message.Calls...); message.Role == model.User {
			for _, match := range errandPattern.FindAllStringSubmatch(message.Text, -1) {
				jobs, steps, calls = append(jobs, match[1]), match[2], nil
			}
		}
	}
	if len(jobs) == 0 {
		return "", scripted.Fail(http.StatusBadRequest, "the conversation has lost its input")
	}
	job = jobs[len(jobs)-1]

	asks, unknown := map[string]int{}, map[string]bool{}
	var receipts []string
	for i, result := range c.Results() {
		asks[calls[i].Arguments]++
		unknown[calls[i].Arguments] = strings.Contains(result.Text, "outcome is unknown")
		if strings.HasPrefix(result.Text, receiptPrefix) {
			receipts = append(receipts, result.Text)
		}
	}
	for i, step := range strings.FieldsFunc(steps, func(r rune) bool { return r == ',' }) {
		for k, name := range strings.Split(step, "+") {
			tool, arguments := toolPrefix+name, Arguments(fmt.Sprintf("%s/%d.%d", job, i, k))
			if asks[arguments] == 0 || unsafe(tool) && unknown[arguments] && asks[arguments] < maxAsks {
				reply = reply.Call(tool, arguments)
			}
		}
		if len(reply.Calls) > 0 {
			reply.Chunks = strings.SplitAfter(remark(job), " ")
			return job, reply
		}
	}
	return job, scripted.Say(answer(job, receipts), historyMark, strings.Join(jobs[:len(jobs)-1], " "), ".")
}

// remark is the text of a turn that calls tools.
func remark(job string) string { return "Still working on " + job }

// The last turn is answer, historyMark, and the session's earlier jobs as the model saw them.
func answer(job string, receipts []string) string { return fmt.Sprint(job, " got ", receipts) }

const historyMark = " after: "
