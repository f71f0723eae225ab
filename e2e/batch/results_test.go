package batch_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"github.com/xuri/excelize/v2"

	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
)

func TestCommandsWriteAndCompareResults(t *testing.T) {
	t.Parallel()
	_, sh := shell(t, func(_ context.Context, c modeltest.Conversation) modeltest.Reply {
		if c.Input() == "Guess: Bergen" {
			return modeltest.Say(`{"sure":true,"place":{"city":"\u001b[2JRome\u202e"}}`)
		}
		_, city, _ := strings.Cut(c.Input(), ": ")
		return modeltest.Say(`{"place":{"city":"` + city + `"},"sure":true}`)
	}, "")
	sh.Write("schema.json", `{"type":"object"}`)
	sh.Write("a.csv", "custom_id,text,State,truth\n007,Oslo,N,oslo\n008,Bergen,N,Bergen\n009,Bodø,N,\n")
	sh.Write("b.csv", "custom_id,text,State,truth\n008,Bergen,N,Bergen\n007,Oslo,N,oslo\n")
	submit := func(file, agent, template, out string) string {
		result := sh.Run("batch", "submit", file, "--agent", agent, "--template", template,
			"--output-schema", "schema.json", "--out", out)
		result.OK()
		return batchID.FindString(result.Stderr)
	}
	a := submit("a.csv", "priced", "Find: {{text}}", "a.xlsx")
	b := submit("b.csv", "plain", "Guess: {{text}}", "b.jsonl")
	columnsOf := func(t *testing.T, file string) map[string][]string {
		book, err := excelize.OpenReader(strings.NewReader(file))
		require.NoError(t, err)
		defer book.Close()
		all, err := book.GetCols("Results")
		require.NoError(t, err)
		columns := map[string][]string{}
		for _, cells := range all {
			columns[cells[0]] = cells[1:]
		}
		return columns
	}

	t.Run("a workbook", func(t *testing.T) {
		columns := columnsOf(t, sh.Read("a.xlsx"))
		require.Equal(t, []string{"007", "008", "009"}, columns["custom_id"])
		require.Equal(t, []string{"Oslo", "Bergen", "Bodø"}, columns["output.place.city"])
		require.Equal(t, "N", columns["input.State"][0])
		require.Equal(t, "local/priced", columns["model"][0])
		require.Equal(t, columns, columnsOf(t, sh.Run("batch", "results", a, "--format", "xlsx").OK()))
	})

	t.Run("no workbook on a terminal", func(t *testing.T) {
		shown := sh.Terminal("batch", "results", a, "--format", "xlsx").Wait()
		require.Equal(t, exitUsage, shown.Code)
		require.Contains(t, shown.Stdout+shown.Stderr, "a workbook cannot be shown on a terminal")
	})

	t.Run("no results over a redirected input", func(t *testing.T) {
		input, err := os.Open(filepath.Join(sh.Dir, "a.csv"))
		require.NoError(t, err)
		defer input.Close()
		cmd := sh.Command("batch", "submit", "-", "--agent", "plain", "--template", "{{text}}", "--out", "a.csv")
		cmd.Stdin = input
		e2etest.Launch(t, cmd).Wait().Fails(exitUsage, "names the input file")
	})

	t.Run("a comparison", func(t *testing.T) {
		text := sh.Run("batch", "compare", a, b, "--expected", "truth", "--field", "place.city", "-o", "d.xlsx").OK()
		for _, line := range []string{
			`Models +local/priced \(3\) +local/free \(2\)`, `Cost +\$0\.4500 +-`, `Median item time +\S+s +\S+s`,
			`Accuracy +100\.0% \(2 of 2\) +50\.0% \(1 of 2\)`, `Fields that differ: +place\.city \(1\)`,
			`custom_id 008\n  A \(right\): place\.city = "Bergen"\n  B \(wrong\): .*Rome`, `B: \[no such row\]`,
		} {
			require.Regexp(t, line, text)
		}
		require.False(t, strings.ContainsAny(text, "\x1b\u202e"))
		require.Equal(t, []string{"different", "only_in_a"}, columnsOf(t, sh.Read("d.xlsx"))["difference"])

		summary := sh.Run("batch", "compare", a, b, "--json").OK()
		require.Equal(t, `[1,1,1,"008"]`,
			gjson.Get(summary, "[same,different,only_in_a,first_differences.0.custom_id]").Raw)
		require.Equal(t, []string{"008", "009"}, column(sh.Run("batch", "compare", a, b, "-o", "-").OK(), "custom_id"))
	})

	t.Run("mistakes in a comparison", func(t *testing.T) {
		sh.Run("batch", "compare", a, b, "--expected", "label", "-o", "none.csv").Fails(exitUsage, `"label"`, `"truth"`)
		require.NoFileExists(t, filepath.Join(sh.Dir, "none.csv"))
		sh.Run("batch", "compare", a, b, "--field", "sure").Fails(exitUsage, "--field needs --expected")
		sh.Run("batch", "compare", a, "batch_gone").Fails(1, "batch_gone")
	})
}
