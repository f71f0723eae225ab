package providers_test

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/testkit"
)

// corpus is a folder of recordings of real providers. They are other projects' work and not part of
// this repository; a copy beside it is used if there is one.
var corpus = cmp.Or(os.Getenv("RUNNEL_RECORDINGS"), filepath.Join(testkit.Root(), "..", "shared", "corpus", "streams"))

type recording struct {
	file, kind      string
	text, reasoning string // reasoning is how it starts
	calls           string
	usage           model.Usage
	signed          bool
	failure         model.Failure
}

var recordings = []recording{
	{file: "openai-chat-text", kind: "openai-chat", usage: model.Usage{Input: 172, Output: 20},
		text: "The sum of 2 and 3 is 5, and the product is 6."},
	{file: "openai-chat-parallel-tools", kind: "openai-chat", usage: model.Usage{Input: 106, Output: 50},
		calls: `add{"a": 2, "b": 3}multiply{"a": 2, "b": 3}`},
	{file: "llamacpp-reasoning-tool", kind: "openai-chat", usage: model.Usage{Input: 139, Output: 42, CacheRead: 138},
		calls: `weather{"location":"Florence, Italy"}`, reasoning: "We need to call function 'weather'"},
	{file: "openrouter-midstream-error", kind: "openai-chat", usage: model.Usage{Input: 43, Output: 10, Reasoning: 11},
		reasoning: "We need to respond", failure: model.Rejected},
	{file: "openai-responses-parallel-tools", kind: "openai-responses",
		usage: model.Usage{Input: 109, Output: 223, Reasoning: 128},
		calls: `add{"a":2,"b":3}multiply{"a":2,"b":3}`},
	{file: "openai-responses-reasoning-tool", kind: "openai-responses",
		usage: model.Usage{Input: 60, Output: 225, Reasoning: 192},
		calls: `weather{"location":"Florence, Italy"}`, signed: true},
	{file: "anthropic-text-parallel-tools", kind: "anthropic", usage: model.Usage{Input: 502, Output: 137},
		calls: `add{"a": 2, "b": 3}multiply{"a": 2, "b": 3}`,
		text:  "I'll add and multiply the numbers 2 and 3 for you."},
	{file: "anthropic-thinking-tool", kind: "anthropic", usage: model.Usage{Input: 424, Output: 119},
		calls: `weather{"location": "Florence, Italy"}`, reasoning: "The user is asking for weather", signed: true},
	{file: "gemini-parallel-tools-signature", kind: "gemini",
		usage: model.Usage{Input: 157, Output: 470, Reasoning: 438},
		calls: `add{"a": 2,"b": 3}multiply{"b": 3,"a": 2}`, signed: true},
}

func eachRecording(t *testing.T, test func(t *testing.T, r recording, stream string)) {
	t.Parallel()
	if _, err := os.Stat(corpus); err != nil && os.Getenv("RUNNEL_RECORDINGS") == "" {
		t.Skip("no corpus of recordings")
	}
	for _, r := range recordings {
		t.Run(r.file, func(t *testing.T) {
			t.Parallel()
			stream, err := os.ReadFile(filepath.Join(corpus, r.file+".sse"))
			require.NoError(t, err)
			test(t, r, string(stream))
		})
	}
}

func TestRecordingsDecodeInAnyChunking(t *testing.T) {
	eachRecording(t, func(t *testing.T, r recording, stream string) {
		random := rand.New(rand.NewPCG(3, 4))
		for largest := 1; largest < 1<<15; largest += 1 + largest/3 {
			p := (&canned{stream: stream, size: func() int { return 1 + random.IntN(largest) }}).provider(r.kind, "")
			streamed := map[bool]string{}
			resp, err := p.Stream(t.Context(), newRequest(), func(d model.Delta) { streamed[d.Reasoning] += d.Text })
			require.Equal(t, r.text, streamed[false])
			require.True(t, strings.HasPrefix(streamed[true], r.reasoning), streamed[true])
			if r.failure != 0 {
				require.Equal(t, r.usage, failure(t, p, r.failure).Usage)
				continue
			}
			require.NoError(t, err)
			calls := ""
			for _, c := range resp.Calls {
				require.Contains(t, stream, `"`+c.ID+`"`)
				calls += c.Name + c.Arguments
			}
			require.Equal(t, []any{r.text, r.calls, r.usage}, []any{resp.Text, calls, resp.Usage})
		}
	})
}

var finishReason = regexp.MustCompile(`"(finish_reason|stop_reason|finishReason)": ?"|"type":"response.completed"`)

func TestATruncatedRecordingIsAnErrorUnlessTheTurnIsWhole(t *testing.T) {
	eachRecording(t, func(t *testing.T, r recording, stream string) {
		finish := finishReason.FindStringIndex(stream)[0]
		whole := finish + strings.LastIndex(stream[finish:finish+strings.Index(stream[finish:], "\n")], "}") + 1
		transport := &canned{stream: stream}
		p := transport.provider(r.kind, "")
		want, _ := p.Stream(t.Context(), newRequest(), nil)
		for n := range len(stream) {
			transport.stream = stream[:n]
			got, err := p.Stream(t.Context(), newRequest(), nil)
			failed, ok := errors.AsType[*model.Error](err)
			switch {
			case ok && (failed.Failure == model.Transient || r.failure != 0):
			case n < whole || err != nil || want == nil:
				t.Fatalf("cut after %d bytes: %v", n, err)
			default:
				require.Equal(t, []any{want.Text, want.Calls}, []any{got.Text, got.Calls})
			}
		}
	})
}

var signature = regexp.MustCompile(`"(?:signature|thoughtSignature|encrypted_content)": ?("[^"]+")`)

func TestRecordedSignaturesAreReplayed(t *testing.T) {
	eachRecording(t, func(t *testing.T, r recording, stream string) {
		if r.failure != 0 {
			return
		}
		transport := &canned{stream: stream}
		p, req := transport.provider(r.kind, ""), newRequest()
		req.Tools = toolset("add", "multiply", "weather")
		advance(t, p, req)
		advance(t, p, req)
		sent := signature.FindAllStringSubmatch(transport.sent(t), -1)
		if !r.signed {
			require.Empty(t, sent)
			return
		}
		require.Len(t, sent, 1)
		if _, after, ok := strings.Cut(stream, "response.output_item.done"); ok { // what came before is incomplete
			stream = after
		}
		require.Equal(t, signature.FindStringSubmatch(stream)[1], sent[0][1])
	})
}
