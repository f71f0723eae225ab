package agent_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/model"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestArgumentsThatAreEncodedTooOftenAreDecoded(t *testing.T) {
	t.Parallel()
	const schema = `{"type":"object","$defs":{"F":{"type":"object","properties":{"size":{"type":"integer"},"name":{"type":"string"}}}},"properties":{
		"fields":{"$ref":"#/$defs/F"},"rows":{"type":"array","items":{"$ref":"#/$defs/F"}},"a.b":{"type":"boolean"},
		"maybe":{"anyOf":[{"$ref":"#/$defs/F"},{"type":"null"}]},"either":{"type":["string","object"]},"text":{"type":"string"},"any":{}}}`
	for written, want := range map[string]string{
		`{"fields":"{\"size\":2}"}`:                          `{"fields":{"size":2}}`,
		` { "text": "{}", "fields" : " {\"name\":\"7\"} " }`: `{ "text": "{}", "fields" : {"name":"7"} }`,
		`"{\"fields\":\"{\\\"size\\\":\\\"2\\\"}\"}"`:        `{"fields":{"size":2}}`,
		`{"rows":[{},"{}",{"size":"9007199254740993"}]}`:     `{"rows":[{},{},{"size":9007199254740993}]}`,
		`{"rows":"[]","a.b":"true","maybe":"null"}`:          `{"rows":[],"a.b":true,"maybe":null}`,
		`{"either":"{}","any":"[1]","other":"2"}`:            "",
		`{"fields":"[1]"}`:                                   "",
		`{"fields":"{\"size\":"}`:                            "",
		`{"fields":{"size":"007"}}`:                          "",
		`{"fields":"{}","text":3}`:                           "",
		`["{}"]`:                                             "",
		`{"fields":"{}"`:                                     "",
	} {
		request := &runnelv1.CreateRunRequest{CallerTools: []*runnelv1.CallerTool{{Name: "own", InputSchemaJson: schema}}}
		call := newWorld(t, plain(), "q", request).says(calls("own", written), say("done")).run().GetToolCalls()[0]
		if want == "" {
			require.Equal(t, written, call.GetArgumentsJson())
		} else {
			require.Equal(t, want, call.GetArgumentsJson())
			require.Equal(t, runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_RESULT, call.GetState())
		}
	}
}

func TestAModelThatRepeatsItself(t *testing.T) {
	t.Parallel()
	const steps = 30
	write := func(int) *model.Response { return calls("desk__write", `{"a":1}`) }
	for name, test := range map[string]struct {
		step   func(i int) *model.Response
		limits agent.RepeatLimits
		varies bool // the write's result
		writes int
		warned int // the first request that holds the warning
	}{
		"the same write":     {step: write, writes: 10, warned: 3},
		"under other limits": {step: write, limits: agent.RepeatLimits{WarnAfter: 2, FailAfter: 4}, writes: 4, warned: 2},
		"without limits":     {step: write, limits: agent.RepeatLimits{WarnAfter: -1, FailAfter: -1}, writes: steps},
		"with a new result":  {step: write, varies: true, writes: steps},
		"with new arguments": {step: func(i int) *model.Response { return calls("desk__write", fmt.Sprintf(`{"a":%d}`, i)) }, writes: steps},
		"that only reads":    {step: func(int) *model.Response { return calls("desk__read", `{}`) }},
		"beside other calls": {step: func(i int) *model.Response {
			return calls("desk__write", `{}`, "desk__read", fmt.Sprintf(`{"a":%d}`, i))
		}, writes: 10, warned: 3},
		"in other spellings": {step: func(i int) *model.Response {
			return calls("desk__write", []string{`{"a":1,"b":"é"}`, `{ "b": "\u00e9", "a": 1 }`}[i%2])
		}, writes: 10, warned: 3},
		"in a loop with a read": {step: func(i int) *model.Response { return calls([]string{"desk__read", "desk__write"}[i%2], `{}`) }, writes: 10, warned: 6},
		"between reads that make progress": {step: func(i int) *model.Response {
			return []*model.Response{calls("desk__read", fmt.Sprintf(`{"page":%d}`, i)), calls("desk__write", `{}`)}[i%2]
		}, writes: steps / 2},
	} {
		t.Run(name, func(t *testing.T) {
			definition := plain()
			definition.Repeats = test.limits
			var replies []*model.Response
			for i := range steps {
				replies = append(replies, test.step(i))
			}
			w, writes := newWorld(t, definition, "q", nil).says(append(replies, say("done"))...), 0
			w.tool = func(call *agent.Call) agent.Result {
				if call.Name == "desk__write" {
					writes++
				}
				if test.varies {
					return agent.Result{Text: fmt.Sprint(writes)}
				}
				return agent.Result{Text: "ok"}
			}
			run := w.run()
			require.Equal(t, test.writes, writes)

			warned := 0
			for i, request := range w.requests {
				if warned == 0 && strings.Contains(strings.Join(texts(request.Messages), ""), "same call") {
					warned = i
				}
			}
			require.Equal(t, test.warned, warned)
			require.Len(t, w.notices(runnelv1.NoticeKind_NOTICE_KIND_CALL_REPEATED), min(warned, 1))
			require.Equal(t, warned > 0, run.GetEndReason() == runnelv1.EndReason_END_REASON_REPEATED_CALL, run.GetError())
		})
	}
}
