package queue

import (
	"slices"
	"strconv"
	"unicode"
	"unicode/utf8"

	"github.com/runnel-dev/runnel/internal/ledger"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file says what a run's entries add to the ledger. Only entries that are appended to a log are charged, in
// the operation that appends them. So a resend adds nothing, and neither does the log that a retry begins with.

// meter turns the events of one run into charges.
type meter struct {
	tenant, user, agent string
	// model is the last that the run has called. The run itself is counted under it when it ends.
	model string
}

// newMeter returns the meter for what follows some entries of a log, of which the first must be the log's first.
func newMeter(log []*storev1.Entry) meter {
	origin := log[0].GetOrigin()
	m := meter{
		tenant: origin.GetTenant(),
		user:   origin.GetRequest().GetUser(),
		agent:  log[0].GetEvent().GetRunCreated().GetAgent(),
	}
	for _, entry := range slices.Backward(log) {
		event := entry.GetEvent()
		m.model, _ = callOf(event)
		if m.model != "" || event.GetNotice().GetKind() == runnelv1.NoticeKind_NOTICE_KIND_RETRIED {
			break
		}
	}
	return m
}

// callOf returns the model call that an event records. model is empty if it records none.
func callOf(event *runnelv1.Event) (model string, counts ledger.Counts) {
	if turn := event.GetTurnFinished(); turn.GetModel() != "" {
		return turn.GetModel(), ledger.OfCall(turn.GetUsage(), turn.GetEstimated())
	}
	if turn := event.GetTurnVoided(); turn.GetModel() != "" {
		return turn.GetModel(), ledger.OfCall(turn.GetUsage(), turn.GetEstimated())
	}
	if made := event.GetSummaryMade(); made.GetModel() != "" {
		return made.GetModel(), ledger.OfCall(made.GetUsage(), made.GetEstimated())
	}
	return "", counts
}

// charge is usage of one run on one day with one model.
type charge struct {
	day, model string
	counts     ledger.Counts
}

// charges returns what some writes add to the ledger, as the argument that lua/lib/ledger.lua describes.
func (m *meter) charges(writes []write) any {
	charges := make([]charge, 0, 2)
	for _, w := range writes {
		model, counts := callOf(w.event)
		switch {
		case model != "":
			m.model = model
		case w.event.GetRunFinished() != nil:
			counts[ledger.Runs] = 1
			if w.event.GetRunFinished().GetState() == runnelv1.RunState_RUN_STATE_FAILED {
				counts[ledger.FailedRuns] = 1
			}
		default:
			continue
		}
		day := ledger.Day(w.event.GetTime().AsTime())
		if last := len(charges) - 1; last >= 0 && charges[last].day == day && charges[last].model == m.model {
			charges[last].counts.Add(counts)
		} else {
			charges = append(charges, charge{day: day, model: m.model, counts: counts})
		}
	}
	if len(charges) == 0 {
		return ""
	}
	json := append(make([]byte, 0, 128), '[')
	for _, c := range charges {
		json = append(m.appendCharge(json, c), ',')
	}
	json[len(json)-1] = ']'
	return json
}

// appendCharge writes JSON by hand, because this happens for every model call.
func (m *meter) appendCharge(json []byte, c charge) []byte {
	json = append(json, `["`...)
	json = appendName(json, m.tenant)
	json = append(json, ':')
	json = append(json, c.day...)
	json = append(json, `","`...)
	json = appendName(json, m.user)
	json = append(json, `\n`...)
	json = appendName(json, m.agent)
	json = append(json, `\n`...)
	json = appendName(json, c.model)
	json = append(json, '"')
	counts := c.counts[:]
	for counts[len(counts)-1] == 0 { // a charge has a run or a call, so this ends
		counts = counts[:len(counts)-1]
	}
	for _, count := range counts {
		json = strconv.AppendInt(append(json, ','), count, 10)
	}
	return append(json, ']')
}

// mostNameBytes is more than the service allows a user's name. It keeps a row small enough for any SQL index.
const mostNameBytes = 512

// appendName adds a name to a JSON string. A chain can make a model's name of any text, so this leaves out control
// characters, which separate a row's names, and the end of a very long name.
func appendName(json []byte, name string) []byte {
	for position, c := range name {
		switch {
		case position >= mostNameBytes:
			return json
		case c == '"' || c == '\\':
			json = append(json, '\\', byte(c))
		case !unicode.IsControl(c):
			json = utf8.AppendRune(json, c)
		}
	}
	return json
}
