package openaichat

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/model/wire"
)

// In these, § is a token and ¶ is other text.
var usualChunks = []string{
	`{"id":"1","choices":[{"index":0,"delta":{"content":"§"},"finish_reason":null}]}`,
	`{"id":"1","choices":[{"delta":{"content":"§"},"logprobs":null}],"usage":null,"obfuscation":"¶"}`,
	`{"choices": [{"delta": {"content": null, "reasoning_content": "§"}}], "model": "m"}`,
	`{"choices":[{"delta":{"role":"assistant","content":"","reasoning":"§"}}]}`,
}

var oddChunks = []string{
	`{"choices":[{"delta":{"extra_content":{"content":"§"},"content":"¶"}}]}`,
	`{"choices":[{"delta":{"content":"§","content":"¶"}}]}`,
	`{"choices":[{"delta":{"content":"§"}},{"delta":{"content":"¶"}}]}`,
	`{"choices":[{"delta":{"content":"§","reasoning":"¶"}}]}`,
	`{"choices":[{"delta":{"content":"§","extra_content":{"a":1,"obfuscation":"¶"}}}]}`,
	`{"choices":[{"delta":{"content":"§"},"finish_reason":"¶"}],"usage":{"prompt_tokens":7}}`,
	`{"choices":[{"delta":{"content":"§"}}]}¶`,
	`{"choices":[{"delta":{"content":"§"}}],"obfuscation":"¶"}¶`,
}

func TestAChunkThatFitsThePatternIsNotDecoded(t *testing.T) {
	t.Parallel()
	for _, form := range usualChunks {
		var d decoder
		require.NoError(t, d.decode([]byte(strings.NewReplacer("§", "one", "¶", "x").Replace(form))))
		require.True(t, d.pattern.fill([]byte(strings.NewReplacer("§", " twö", "¶", "yz").Replace(form))), form)
		delta := &d.chunk.Choices[0].Delta
		require.Equal(t, " twö", delta.Content+d.reasoning.add(delta))
	}
}

func TestThePatternNeverChangesWhatAChunkSays(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	text := func() string {
		return pick("", "a", "a", "b", "é", `\n`, `\"`, `\u0061`, `a\\`, `"`, "\t", `a","refusal":"no`,
			`a","error":"no`, `\"content\"`)
	}
	var d decoder
	for range 2000 {
		form := pick(pick(usualChunks...), pick(oddChunks...))
		for range 10 {
			data := []byte(strings.NewReplacer("§", text(), "¶", text()).Replace(form))
			var want chunk
			if err := wire.Decode(data, &want); err != nil {
				require.Error(t, d.decode(data), "%s", data)
				d = decoder{} // an error ends the stream
				continue
			}
			require.NoError(t, d.decode(data), "%s", data)
			require.Equal(t, want, d.chunk, "%s", data)
		}
	}
}
