package batchfile_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/internal/batchfile"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const (
	failed  = runnelv1.RunState_RUN_STATE_FAILED
	running = runnelv1.RunState_RUN_STATE_RUNNING
)

// answered returns a result whose input has the column Label.
func answered(id, output, label string) *runnelv1.BatchResult {
	return &runnelv1.BatchResult{
		CustomId:     id,
		State:        runnelv1.RunState_RUN_STATE_SUCCEEDED,
		Output:       output,
		MetadataJson: fmt.Sprintf(`{"Label":%q}`, label),
	}
}

func unanswered(id string, state runnelv1.RunState, label string) *runnelv1.BatchResult {
	result := answered(id, "", label)
	result.State = state
	return result
}

func sideOf(results ...*runnelv1.BatchResult) batchfile.Side {
	return batchfile.Side{Batch: &runnelv1.Batch{}, Results: streamOf(results...)}
}

func compared(t *testing.T, a, b batchfile.Side, opts batchfile.CompareOptions) *batchfile.Comparison {
	t.Helper()
	comparison, err := batchfile.Compare(a, b, opts)
	require.NoError(t, err)
	return comparison
}

func TestCompareJoinsByID(t *testing.T) {
	t.Parallel()
	a := sideOf(
		answered("same", "x", "x"), answered("other", "=x", "y"), answered("a", "x", "x"), answered("lost", "x", "x"),
		unanswered("late", running, "x"), unanswered("bad", failed, "x"), answered("blank", "x", " "),
	)
	b := sideOf(
		answered("b", "x", "y"), answered("blank", "x", ""), unanswered("bad", failed, "x"), answered("late", "x", "x"),
		unanswered("lost", failed, "x"), answered("other", "y", "y"), answered("same", "x\n", ""),
	)
	for _, format := range []batchfile.Format{batchfile.JSONL, batchfile.CSV, batchfile.XLSX} {
		var file strings.Builder
		c := compared(t, a, b, batchfile.CompareOptions{Expected: "label", First: 2, Out: &file, Format: format})
		require.Equal(t, []int{6, 2, 1, 1, 1, 1, 1, 1},
			[]int{c.InBoth, c.Same, c.Different, c.AnsweredInA, c.AnsweredInB, c.Unanswered, c.OnlyInA, c.OnlyInB})
		require.Len(t, c.First, 2)
		require.Empty(t, c.Warnings)
		inBoth := batchfile.Score{Correct: 2, Rows: 4, Share: new(0.5)}
		require.Equal(t, &batchfile.Accuracy{
			Score: batchfile.Score{Correct: 3, Rows: 5, Share: new(0.6)}, InBoth: inBoth,
			WithoutExpected: 1, Unfinished: 1,
		}, c.A.Accuracy)
		require.Equal(t, &batchfile.Accuracy{
			Score: batchfile.Score{Correct: 3, Rows: 6, Share: new(0.5)}, InBoth: inBoth, WithoutExpected: 1,
		}, c.B.Accuracy)

		records := recordsOf(t, format, file.String())
		var rows []string
		for _, record := range records {
			rows = append(rows, record["custom_id"]+" "+record["difference"])
		}
		require.Equal(t, []string{
			"other different", "a only_in_a", "lost answered_only_in_a", "late answered_only_in_b", "b only_in_b",
		}, rows)
		require.Subset(t, records[0],
			map[string]string{"Label": "y", "b.output": "y", "a.correct": "false", "b.correct": "true"})
		require.Equal(t, format == batchfile.CSV, records[0]["a.output"] == "'=x")
		require.Subset(t, records[4], map[string]string{"Label": "y", "b.state": "succeeded"})
		require.NotContains(t, records[4], "a.state")
	}
}

func TestCompareReadsAnswersAsJSON(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		a, b      string
		different int
		fields    map[string]int
	}{
		{`{"a":1.0,"b":"\u00e9"}`, `{ "b": "é", "a": 1 }`, 0, map[string]int{}},
		{`{"a":{"x":1,"y":2},"b":null}`, `{"a":{"x":1,"y":3}}`, 1, map[string]int{"a.y": 1, "b": 1}},
		{`{"n":9007199254740993}`, `{"n":9007199254740992}`, 1, map[string]int{"n": 1}},
		{`{"n":1,"l":[1,2],"o":{}}`, `{"n":"1","l":[2,1],"o":0}`, 1, map[string]int{"n": 1, "l": 1, "o": 1}},
		{`Yes`, `yes`, 1, map[string]int{}},
		{`no`, `{"a":1}`, 1, map[string]int{}},
	} {
		a := sideOf(answered("1", test.a, ""))
		b := sideOf(answered("1", test.b, ""))
		c := compared(t, a, b, batchfile.CompareOptions{})
		require.Equal(t, test.different, c.Different, test.a)
		require.Equal(t, test.fields, c.Fields)
	}
}

func TestWhatMatchesTheExpectedCell(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		output, label, field string
		correct              int
	}{
		{" New\n YORK ", "new york", "", 1},
		{"cafe\u0301", "CAFÉ", "", 1},
		{"not spam", "spam", "", 0},
		{"7.50", "7.5", "", 1},
		{"-7", "7", "", 0},
		{"70", "7", "", 0},
		{"007", "7", "", 0},
		{`{"total":1234.5}`, "$1,234.50", "", 1},
		{`{"total":-1234.5}`, "-1,234.50\u00a0€", "", 1},
		{`{"total":-5}`, "$(5.00)", "", 1},
		{`{"total":5}`, "($5.00)", "", 0},
		{`{"total":0}`, "$-", "", 1},
		{`{"total":1e3}`, "CHF 1,000", "", 1},
		{"₹12,34,567", "1234567", "", 1},
		{"0.125", "12.5%", "", 1},
		{"1E-5", "0.00001", "", 1},
		{"12.5", "12.5%", "", 0},
		{"$5", "€5.00", "", 0},
		{"15", "1,5", "", 0},
		{"15", "1$5", "", 0},
		{"5", "NOT 5", "", 0},
		{"5", "5)", "", 0},
		{"9007199254740993", "9007199254740992", "", 0},
		{`{"ok":true}`, "TRUE", "", 1},
		{`{"label":"x","why":"y"}`, "x", "", 1},
		{`{"kind":"x","why":"y"}`, "x", "", 0},
		{`{"a":"X","b":[1]}`, `{"b":[1.0],"a":"x"}`, "", 1},
		{`{"a":{"b":2},"label":1}`, "2", "a.b", 1},
		{`{"a":{"b":2},"label":1}`, "1", "output.a.b", 0},
		{`{"a.b":{"c":2}}`, "2", "a.b.c", 1},
	} {
		side := sideOf(answered("1", test.output, test.label))
		c := compared(t, side, side, batchfile.CompareOptions{Expected: "Label", Field: test.field})
		require.Equal(t, test.correct, c.A.Accuracy.Correct, "%+v", test)
		require.Equal(t, strings.Contains(test.output, "kind"), len(c.Warnings) > 0, "%+v", test)
	}
}

func TestCompareNamesWhatExists(t *testing.T) {
	t.Parallel()
	side := sideOf(answered("1", `{"a":{"b":1}}`, "x"))
	_, err := batchfile.Compare(side, side, batchfile.CompareOptions{Expected: "truth"})
	require.EqualError(t, err, `neither batch has the column "truth", only ["input" "Label"]`)
	_, err = batchfile.Compare(side, side, batchfile.CompareOptions{Expected: "label", Field: "b"})
	require.EqualError(t, err, `neither batch has the answer field "b", only ["a" "a.b"]`)

	unread := batchfile.Side{Batch: &runnelv1.Batch{Spec: &runnelv1.BatchSpec{Columns: []string{"text"}}}}
	_, err = batchfile.Compare(unread, unread, batchfile.CompareOptions{Expected: "truth"})
	require.ErrorContains(t, err, `only ["text"]`)
}

func TestCompareWarnsOfRowsJoinedByNumber(t *testing.T) {
	t.Parallel()
	warnings := func(id, column, text string) string {
		side := func(prompt, column, text string) batchfile.Side {
			metadata := fmt.Sprintf(`{%q:%q}`, column, text)
			side := sideOf(&runnelv1.BatchResult{CustomId: id, Input: prompt + text, MetadataJson: metadata})
			side.Batch.Spec = &runnelv1.BatchSpec{Columns: []string{column}}
			return side
		}
		c := compared(t, side("Rate: ", "text", "good"), side("Judge: ", column, text), batchfile.CompareOptions{})
		return strings.Join(c.Warnings, "")
	}
	require.Contains(t, warnings("1", "text", "bad"), "their custom_id is the row's number")
	require.Contains(t, warnings("1", "review", "bad"), "their custom_id is the row's number")
	require.Empty(t, warnings("1", "text", "good"), "only the template differs")
	require.Empty(t, warnings("T-1", "text", "bad"), "the user has said that the rows belong together")
}

func TestCompareGivesCostAndTime(t *testing.T) {
	t.Parallel()
	results := []*runnelv1.BatchResult{unanswered("never ran", failed, "")}
	for i, seconds := range []int{9, 1, 4, 2} {
		result := answered(fmt.Sprint(i), "", "")
		result.Duration = durationpb.New(time.Duration(seconds) * time.Second)
		result.Model = fmt.Sprint("p/m", i/3)
		results = append(results, result)
	}
	a := sideOf(results...)
	a.Batch = &runnelv1.Batch{
		CreateTime: &timestamppb.Timestamp{Seconds: 100},
		EndTime:    &timestamppb.Timestamp{Seconds: 160},
		Usage:      &runnelv1.Usage{CostUsd: 0.5},
	}
	c := compared(t, a, sideOf(results[:4]...), batchfile.CompareOptions{})
	require.Equal(t, []float64{0.5, 60, 3, 4},
		[]float64{c.A.CostUSD, *c.A.Seconds, *c.A.MedianSeconds, *c.B.MedianSeconds})
	require.Equal(t, map[string]int{"p/m0": 3, "p/m1": 1}, c.A.Models)
	require.Nil(t, c.B.Seconds)
}
