package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/runnel-dev/runnel/internal/batchfile"
	"github.com/runnel-dev/runnel/internal/cli/terminal"
)

// This file puts a comparison of two batches into words.

const (
	// shownAnswerLength is how many characters of an answer a difference shows.
	shownAnswerLength = 100
	// shownNames is how many fields or models one line names.
	shownNames = 8
)

func printComparison(out *terminal.Output, c *batchfile.Comparison) error {
	if err := printFigures(out, c.A, c.B); err != nil {
		return err
	}
	out.Printf("\n")
	table := out.NewTable()
	table.Field("Rows in both", fmt.Sprint(c.InBoth))
	table.Field("Same answer", fmt.Sprint(c.Same))
	table.Field("Different answer", fmt.Sprint(c.Different))
	table.Field("Fields that differ", countsText(c.Fields))
	table.Field("Answered only in A", unlessZero(c.AnsweredInA))
	table.Field("Answered only in B", unlessZero(c.AnsweredInB))
	table.Field("Answered in neither", unlessZero(c.Unanswered))
	table.Field("With different inputs", unlessZero(c.OtherInputs))
	table.Field("Rows only in A", unlessZero(c.OnlyInA))
	table.Field("Rows only in B", unlessZero(c.OnlyInB))
	if err := table.Flush(); err != nil {
		return err
	}
	for _, difference := range c.First {
		a, b := differenceTexts(difference)
		out.Paint(terminal.Bold, "\ncustom_id %s\n", terminal.OneLine(difference.CustomID))
		out.Printf("  A%s: %s\n", verdictText(difference.A), a)
		out.Printf("  B%s: %s\n", verdictText(difference.B), b)
	}
	return nil
}

// printFigures prints the batches side by side, without the lines that are empty for both.
func printFigures(out *terminal.Output, a, b batchfile.BatchFigures) error {
	table := out.NewTable("BATCH", "A", "B")
	linesOfB := figureLines(b)
	for i, line := range figureLines(a) {
		if line.text != "" || linesOfB[i].text != "" {
			table.Row(line.name, line.text, linesOfB[i].text)
		}
	}
	return table.Flush()
}

type figureLine struct{ name, text string }

func figureLines(f batchfile.BatchFigures) []figureLine {
	lines := []figureLine{
		{"ID", f.ID},
		{"Agent", f.Agent},
		{"Models", countsText(f.Models)},
		{"Rows", fmt.Sprint(f.Rows)},
		{"Succeeded", fmt.Sprint(f.Succeeded)},
		{"Failed", unlessZero(f.Failed)},
		{"Cancelled", unlessZero(f.Cancelled)},
		{"Unfinished", unlessZero(f.Unfinished)},
		{"Tokens", fmt.Sprintf("%d in, %d out", f.InputTokens, f.OutputTokens)},
		{"Cost", comparedCostText(f.CostUSD)},
		{"Time", cmp.Or(secondsText(f.Seconds), "not ended")},
		{"Median item time", secondsText(f.MedianSeconds)},
	}
	if f.Accuracy == nil {
		return lines
	}
	inBoth := ""
	if f.Accuracy.InBoth.Rows != f.Accuracy.Rows {
		inBoth = scoreText(f.Accuracy.InBoth)
	}
	return append(lines,
		figureLine{"Accuracy", scoreText(f.Accuracy.Score)},
		figureLine{"Accuracy on shared rows", inBoth},
		figureLine{"Nothing expected", unlessZero(f.Accuracy.WithoutExpected)},
	)
}

// comparedCostText has enough digits to tell two trials of a few rows apart.
func comparedCostText(usd float64) string {
	switch {
	case usd == 0:
		return "" // a model without a price is not free
	case usd < 0.001:
		return fmt.Sprintf("$%.6f", usd)
	}
	return fmt.Sprintf("$%.4f", usd)
}

func unlessZero(n int) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprint(n)
}

func secondsText(seconds *float64) string {
	if seconds == nil {
		return ""
	}
	return durationText(durationpb.New(time.Duration(*seconds * float64(time.Second))))
}

func scoreText(score batchfile.Score) string {
	if score.Share == nil {
		return "no rows to check"
	}
	return fmt.Sprintf("%.1f%% (%d of %d)", *score.Share*100, score.Correct, score.Rows)
}

// countsText lists the names with the highest counts, as in "city (12), zip (3)".
func countsText(counts map[string]int) string {
	names := slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		return cmp.Or(counts[b]-counts[a], strings.Compare(a, b))
	})
	var texts []string
	for _, name := range names[:min(len(names), shownNames)] {
		texts = append(texts, fmt.Sprintf("%s (%d)", terminal.Shorten(name, shownAnswerLength), counts[name]))
	}
	if len(names) > shownNames {
		texts = append(texts, fmt.Sprintf("and %d more", len(names)-shownNames))
	}
	return strings.Join(texts, ", ")
}

func verdictText(outcome batchfile.Outcome) string {
	switch {
	case outcome.Correct == nil:
		return ""
	case *outcome.Correct:
		return " (right)"
	}
	return " (wrong)"
}

// differenceTexts returns a line for each batch. Of structured answers it shows only the fields that differ, and of
// long ones the place where they part.
func differenceTexts(d batchfile.Difference) (a, b string) {
	a = outcomeText(d.A)
	b = outcomeText(d.B)
	if len(d.Fields) > 0 {
		var ofA, ofB []string
		for _, field := range d.Fields {
			ofA = append(ofA, fieldText(field.Name, field.A))
			ofB = append(ofB, fieldText(field.Name, field.B))
		}
		a = strings.Join(ofA, ", ")
		b = strings.Join(ofB, ", ")
	}
	a, b = skipSharedStart(a, b)
	return terminal.Shorten(a, shownAnswerLength), terminal.Shorten(b, shownAnswerLength)
}

func outcomeText(outcome batchfile.Outcome) string {
	switch {
	case outcome.State == "":
		return "[no such row]"
	case outcome.State == "succeeded":
		return cmp.Or(outcome.Output, "[empty]")
	case outcome.Error == "":
		return "[" + outcome.State + "]"
	}
	return "[" + outcome.State + "] " + outcome.Error
}

func fieldText(name string, value *any) string {
	if value == nil {
		return "no " + name
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // it was decoded from JSON
	return name + " = " + strings.TrimSpace(text.String())
}

// skipSharedStart replaces most of a long start that two texts share with an ellipsis.
func skipSharedStart(a, b string) (string, string) {
	const kept = 20
	x := []rune(a)
	y := []rune(b)
	shared := 0
	for shared < min(len(x), len(y)) && x[shared] == y[shared] {
		shared++
	}
	if shared < shownAnswerLength-kept {
		return a, b
	}
	return "…" + string(x[shared-kept:]), "…" + string(y[shared-kept:])
}
