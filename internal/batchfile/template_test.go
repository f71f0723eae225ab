package batchfile_test

import (
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/batchfile"
)

func TestEveryColumnCanBeInATemplate(t *testing.T) {
	t.Parallel()
	const text = `{"Size 27\"":"a","5\"":"b","Say \"hi\"":"c","{x}":"d",".n":"e","n":"f"}`
	all, _ := items(t, text, batchfile.Options{
		Template: template(t, `{{Size 27"}}{{5"}}{{."Say \"hi\""}}{{ ."{x}" }}{{.".n"}}{{.n}} {{"k": 1}} {{k: "v1"}}`),
	})
	require.Equal(t, []string{`1|abcdef {{"k": 1}} {{k: "v1"}}`}, prompts(all))

	unquoted := batchfile.Options{Template: template(t, `{{n}} {{Say "hi"}}`)}
	require.ErrorContains(t, refusal(t, text, unquoted), `write {{."Say \"hi\""}}`)
	_, err := batchfile.ParseTemplate(`{{."\q"}}`)
	require.ErrorContains(t, err, "not a JSON string")
}

// It is not parallel, since it counts what the whole process allocates.
func TestAPromptOverTheLimitIsNeverBuilt(t *testing.T) {
	opts := batchfile.Options{Template: template(t, strings.Repeat("{{a}}", 500))}
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	mistakes := refusal(t, "a\n"+strings.Repeat("x", 1_000_000)+"\n", opts)
	runtime.ReadMemStats(&after)
	require.ErrorContains(t, mistakes, "line 2: the prompt is 500000000 bytes")
	require.Less(t, after.TotalAlloc-before.TotalAlloc, uint64(100<<20))
}

func TestATemplateCannotMultiplyAFileBeyondMaxBytes(t *testing.T) {
	t.Parallel()
	text := "a\n" + strings.Repeat("x\n", 30)
	opts := batchfile.Options{Template: template(t, "{{a}}"+strings.Repeat(".", 100_000)), MaxBytes: 1 << 20}
	require.ErrorContains(t, refusal(t, text, opts), "the rows come to more than 1 MiB")

	opts.Limit = 10
	_, input := items(t, text, opts)
	require.EqualValues(t, 10, input.Count)
	require.EqualValues(t, 30, input.Total)
}
