package providers_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/model"
)

func quote(s string) string {
	quoted, _ := json.Marshal(s)
	return string(quoted)
}

// cutUp cuts s at random, between its characters.
func cutUp(random *rand.Rand, s string) (pieces []string) {
	longest := 1 + random.IntN(12)
	for rest := []rune(s); len(rest) > 0; {
		n := min(len(rest), 1+random.IntN(longest))
		pieces, rest = append(pieces, string(rest[:n])), rest[n:]
	}
	return pieces
}

// sendings are the ways in which servers send a call's arguments, given the pieces of them.
var sendings = map[string]func(pieces []string) []string{
	"once":  func(pieces []string) []string { return pieces },
	"whole": func(pieces []string) []string { return []string{strings.Join(pieces, "")} },
	"cumulative": func(pieces []string) (sent []string) {
		for i := range pieces {
			sent = append(sent, strings.Join(pieces[:i+1], ""))
		}
		return sent
	},
	"each piece twice": func(pieces []string) (sent []string) {
		for _, piece := range pieces {
			sent = append(sent, piece, piece)
		}
		return sent
	},
	"then whole":          func(pieces []string) []string { return append(pieces, strings.Join(pieces, "")) },
	"then whole, encoded": func(pieces []string) []string { return append(pieces, quote(strings.Join(pieces, ""))) },
	"all twice":           func(pieces []string) []string { return slices.Repeat(pieces, 2) },
	"after a placeholder": func(pieces []string) []string { return append([]string{"{}"}, pieces...) },
	"started over":        func(pieces []string) []string { return slices.Concat(pieces[:(len(pieces)+1)/2], pieces) },
}

var trickyArguments = []string{
	`{"amount":100}`, `{"amount":1000,"to":"é😀"}`, `{"a":{"a":{"a":1}}}`, `{"list":[{},{},{"n":11}]}`, `{"a": "{}{}"}`,
	`{"text":"{\"amount\":100}"}`, `{"id":9007199254740993}`, `{"aa":"aaaaaaaa"}`,
}

func namesAndArguments(calls []model.Call) (all []string) {
	for _, c := range calls {
		all = append(all, c.Name+c.Arguments)
	}
	return all
}

// chatStyle is how one server marks its fragments.
type chatStyle struct {
	index, id string // how each is given: see fragments
	name      string
	sending   string
	repeat    string // how the calls are given again at the end
}

func (s chatStyle) fragments(random *rand.Rand, calls []model.Call) (all []string) {
	fragment := func(index, id, name, arguments string) {
		all = append(all, fmt.Sprintf(`{"tool_calls":[{%s"id":%q,"function":{"name":%q,"arguments":%s}}]}`,
			index, id, name, quote(arguments)))
	}
	index := func(i int) string {
		return map[string]string{"own": fmt.Sprintf(`"index":%d,`, i), "constant": `"index":0,`}[s.index]
	}
	for i, c := range calls {
		names := []string{c.Name}
		if s.name == "in pieces" {
			names = []string{c.Name[:2], c.Name[2:]}
		}
		for _, name := range names {
			fragment(index(i), c.ID, name, "")
		}
		for n, piece := range sendings[s.sending](cutUp(random, c.Arguments)) {
			id := map[string]string{"every time": c.ID, "new every time": fmt.Sprint(c.ID, "-", n)}[s.id]
			fragment(index(i), id, map[string]string{"every time": c.Name}[s.name], piece)
		}
	}
	for i, c := range calls {
		switch s.repeat {
		case "in place":
			fragment(index(i), c.ID, c.Name, c.Arguments)
		case "at a new index":
			fragment(index(len(calls)+i), c.ID, c.Name, c.Arguments)
		}
	}
	return all
}

// regrouped puts runs of fragments into one delta, as a server does that sends whatever has gathered.
func regrouped(random *rand.Rand, deltas []string) (grouped []string) {
	for _, delta := range deltas {
		last := len(grouped) - 1
		if last < 0 || random.IntN(2) == 0 {
			grouped = append(grouped, delta)
			continue
		}
		grouped[last] = strings.TrimSuffix(grouped[last], "]}") + "," + strings.TrimPrefix(delta, `{"tool_calls":[`)
	}
	return grouped
}

func TestGroupingFragmentsDoesNotChangeACallWithoutAnID(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(15, 3))
	for _, sending := range slices.Sorted(maps.Keys(sendings)) {
		for _, arguments := range slices.Repeat(trickyArguments, 5) {
			style := chatStyle{index: "own", name: "every time", sending: sending, repeat: "in place"}
			deltas := style.fragments(random, []model.Call{{Name: "pay", Arguments: arguments}})
			stream := chatDeltas(regrouped(random, deltas)...)
			got := advance(t, stream.provider("openai-chat", ""), newRequest()).Calls
			require.Equal(t, []string{"pay" + arguments}, namesAndArguments(got), stream.stream)
		}
	}
}

func TestNoCuttingOrRepeatingChangesTheCalls(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(15, 1))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	for _, sending := range slices.Sorted(maps.Keys(sendings)) {
		for range 150 {
			style := chatStyle{
				index: pick("own", "constant", "none"), id: pick("first", "every time", "new every time"),
				name: pick("first", "every time", "in pieces"), sending: sending,
				repeat: pick("", "in place", "at a new index"),
			}
			if style.id == "new every time" { // with a name too, or after a whole object, it would open another call
				style.name, style.sending = "first", pick("once", "whole", "cumulative")
			}
			var calls []model.Call
			for i := range 1 + random.IntN(3) {
				calls = append(calls, model.Call{
					ID:        fmt.Sprint("id", i),
					Name:      pick("pay", "refund"),
					Arguments: pick(trickyArguments...),
				})
			}
			stream, req := chatDeltas(style.fragments(random, calls)...), newRequest()
			req.Tools = toolset("pay", "refund")
			resp, err := stream.provider("openai-chat", "").Stream(t.Context(), req, nil)
			require.NoError(t, err, "%+v\n%s", style, stream.stream)
			require.Equal(t, calls, resp.Calls, "%+v\n%s", style, stream.stream)

			data := []string{
				`{"type":"content_block_start","content_block":{"type":"tool_use","id":"1","name":"pay","input":{}}}`,
			}
			for _, piece := range sendings[sending](cutUp(random, calls[0].Arguments)) {
				data = append(data, `{"type":"content_block_delta","delta":{"partial_json":`+quote(piece)+`}}`)
			}
			stream = events(append(data, `{"type":"message_delta","delta":{"stop_reason":"tool_use"}}`)...)
			got := advance(t, stream.provider("anthropic", ""), newRequest()).Calls
			require.Equal(t, []string{"pay" + calls[0].Arguments}, namesAndArguments(got), stream.stream)
		}
	}
}

func TestWhichChatCallsAreTheSame(t *testing.T) {
	t.Parallel()
	whole := func(index int, id, arguments string) string {
		return fmt.Sprintf(`{"tool_calls":[{"index":%d,"id":%q,"function":{"name":"a","arguments":%q}}]}`,
			index, id, arguments)
	}
	list := func(id string, arguments ...string) string {
		var entries []string
		for _, a := range arguments {
			entries = append(entries, fmt.Sprintf(`{"id":%q,"function":{"name":"a","arguments":%q}}`, id, a))
		}
		return `{"tool_calls":[` + strings.Join(entries, ",") + `]}`
	}
	atZero := func(id string, arguments ...string) string {
		return strings.ReplaceAll(list(id, arguments...), `{"id"`, `{"index":0,"id"`)
	}
	const one, two, more = `{"n":1}`, `{"n":2}`, `{"n":1,"m":2}`
	for name, c := range map[string]struct{ fragments, want []string }{
		"other IDs":       {[]string{whole(0, "x", one), whole(0, "y", one)}, []string{one, one}},
		"other indexes":   {[]string{whole(0, "", one), whole(1, "", one)}, []string{one, one}},
		"other arguments": {[]string{whole(0, "x", one), whole(1, "x", two)}, []string{one, two}},
		"none and some":   {[]string{whole(0, "", "{}"), whole(1, "", one)}, []string{"{}", one}},

		"a placeholder at another index": {[]string{whole(0, "x", "{}"), whole(1, "x", one)}, []string{one}},
		"a placeholder afterwards":       {[]string{whole(0, "x", one), whole(1, "x", "{}")}, []string{one}},
		"a placeholder with a space":     {[]string{whole(0, "x", "{ }"), whole(1, "x", one)}, []string{one}},
		"an encoded placeholder":         {[]string{whole(0, "x", `"{}"`), whole(1, "x", one)}, []string{one}},
		"a placeholder, then growing": {
			[]string{whole(0, "x", "{}"), whole(1, "x", one), whole(1, "x", more)},
			[]string{more},
		},
		"a header and arguments at one index": {[]string{atZero("", "", one)}, []string{one}},
		"a placeholder at one index":          {[]string{atZero("", "{}", one)}, []string{one}},
		"a repeat at one index":               {[]string{atZero("", one, one)}, []string{one}},
		"growing at one index":                {[]string{atZero("x", one, more)}, []string{more}},
		"parallel calls at one index":         {[]string{atZero("", one, two)}, []string{one, two}},
		"a list with a placeholder, twice":    {[]string{list("", "{}", one), list("", "{}", one)}, []string{one}},

		"some and more": {
			[]string{whole(0, "x", one), whole(1, "x", `{"n":1,"m":2}`)},
			[]string{one, `{"n":1,"m":2}`},
		},
		"only named again": {[]string{whole(0, "x", one), whole(1, "x", "")}, []string{one}},
		"other digits": {
			[]string{whole(0, "x", `{"n":[10.50]}`), whole(0, "x", `{"n":[1.05e1]}`)},
			[]string{`{"n":[10.50]}`},
		},
		"a rounding": {
			[]string{whole(0, "", `{"n":9007199254740993}`), whole(0, "", `{"n":9007199254740992}`)},
			[]string{`{"n":9007199254740993}`, `{"n":9007199254740992}`},
		},
		"entries of one list":       {[]string{list("", one, one)}, []string{one, one}},
		"entries without arguments": {[]string{list("", "", "", one)}, []string{one}},
		"entries with one ID":       {[]string{list("x", "{}", one, two, two)}, []string{one, two}},
		"a list that grows": {
			[]string{list("", one), list("", one, one), list("", one, one)},
			[]string{one, one},
		},
		"nothing to tell by": {
			[]string{whole(0, "", one), whole(0, "", two), whole(0, "", one)},
			[]string{one, two},
		},
		"written another way": {
			[]string{whole(0, "x", `{"a":1,"b":2}`), whole(1, "x", `{"b": 2, "a": 1}`)},
			[]string{`{"a":1,"b":2}`},
		},
		"growing": {
			[]string{whole(0, "x", one), whole(0, "x", `{"n":1,"m":2}`)},
			[]string{`{"n":1,"m":2}`},
		},
		"a new index for each piece": {
			[]string{whole(0, "x", ""), `{"tool_calls":[{"index":1,"function":{"arguments":"{\"n\":1}"}}]}`},
			[]string{one},
		},
		"two objects, which is no call to run": {
			[]string{whole(0, "x", one), `{"tool_calls":[{"index":0,"function":{"arguments":"{\"n\":2}"}}]}`},
			[]string{one + two},
		},
	} {
		var got []string
		for _, call := range advance(t, chatDeltas(c.fragments...).provider("openai-chat", ""), newRequest()).Calls {
			got = append(got, call.Arguments)
		}
		require.Equal(t, c.want, got, name)
	}
	stray := chatDeltas(whole(0, "x", ""), `{"tool_calls":[{"index":1,"id":"y","function":{"arguments":"{\"n\":1}"}}]}`)
	failure(t, stray.provider("openai-chat", ""), model.Transient)
}

func TestARepeatedCallIsOneCallOnEveryProtocol(t *testing.T) {
	t.Parallel()
	const (
		block = `{"type":"content_block_start","index":1,"content_block":{"type":"tool_use","id":"1","name":"pay",` +
			`"input":{"n":1}}}`
		item = `{"type":"response.output_item.done","item":{"type":"function_call","call_id":"1","name":"pay",` +
			`"arguments":"{\"n\":1}"}}`
		part = `{"candidates":[{"content":{"parts":[{"functionCall":{"id":"1","name":"pay","args":{"n":1}},` +
			`"thoughtSignature":"SIGNED"}]}}]}`
	)
	for kind, stream := range map[string]*canned{
		"anthropic": events(`{"type":"content_block_start","content_block":{"type":"thinking","signature":"SIGNED"}}`,
			block, block, `{"type":"message_delta","delta":{"stop_reason":"tool_use"}}`),
		"openai-responses": events(
			`{"type":"response.output_item.done","item":{"type":"reasoning","encrypted_content":"SIGNED"}}`,
			item, item, `{"type":"response.completed"}`),
		"gemini": events(part, part, `{"candidates":[{"finishReason":"STOP"}]}`),
	} {
		p, req := stream.provider(kind, ""), newRequest()
		req.Tools = toolset("pay")
		require.Equal(t, []string{`pay{"n":1}`}, namesAndArguments(advance(t, p, req).Calls), kind)
		advance(t, p, req)
		require.Equal(t, 1, strings.Count(stream.sent(t), "SIGNED"), kind)
	}
}

func TestOneCallWithConflictingArgumentsIsMalformed(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ kind, call, end string }{
		{"openai-chat",
			`{"choices":[{"delta":{"tool_calls":[{"index":0,"id":"1","function":{"name":"pay","arguments":%q}}]}}]}`,
			`{"choices":[{"finish_reason":"tool_calls"}]}`},
		{"openai-chat", `{"choices":[{"delta":{"tool_calls":[{"id":"1","function":{"name":"pay","arguments":%q}}]}}]}`,
			`{"choices":[{"finish_reason":"tool_calls"}]}`},
		{"anthropic",
			`{"type":"content_block_start","content_block":{"type":"tool_use","id":"1","name":"pay","input":%s}}`,
			`{"type":"message_delta","delta":{"stop_reason":"tool_use"}}`},
		{"openai-responses", `{"type":"response.output_item.done","output_index":0,` +
			`"item":{"type":"function_call","call_id":"1","name":"pay","arguments":%q}}`,
			`{"type":"response.completed"}`},
		{"gemini", `{"candidates":[{"content":{"parts":[{"functionCall":{"id":"1","name":"pay","args":%s}}]}}]}`,
			`{"candidates":[{"finishReason":"STOP"}]}`},
	} {
		twice := func(first, second string) model.Provider {
			return events(fmt.Sprintf(c.call, first), fmt.Sprintf(c.call, second), c.end).provider(c.kind, "")
		}
		require.Contains(t, failure(t, twice(`{"n":1}`, `{"n":10}`), model.Transient).Message, "different arguments",
			c.kind)
		failure(t, twice(`{"n":1,"m":2}`, `{"n":1}`), model.Transient)
		require.Len(t, advance(t, twice(`{"n":10.50}`, `{"n":10.5}`), newRequest()).Calls, 1, c.kind)
	}
}

func TestGeminisCallsWithoutIDsAreToldApartByTheirSignature(t *testing.T) {
	t.Parallel()
	call := func(name, signature string) string {
		return fmt.Sprintf(
			`{"candidates":[{"content":{"parts":[{"functionCall":{"name":%q},"thoughtSignature":%q}]}}]}`,
			name, signature)
	}
	for _, c := range []struct {
		calls []string
		want  string
	}{
		{[]string{call("a", "S"), call("a", "S")}, "a{}"},
		{[]string{call("a", "S"), call("b", ""), call("a", "S"), call("b", "")}, "a{}b{}"},
		{[]string{call("a", "S"), call("a", "")}, "a{}a{}"},
		{[]string{call("a", "S"), call("a", "T")}, "a{}a{}"},
		{[]string{call("a", ""), call("a", "")}, "a{}a{}"},
	} {
		stream := events(append(c.calls, `{"candidates":[{"finishReason":"STOP"}]}`)...)
		got := namesAndArguments(advance(t, stream.provider("gemini", ""), newRequest()).Calls)
		require.Equal(t, c.want, strings.Join(got, ""), stream.stream)
	}
}
