package batchfile_test

import (
	"encoding/csv"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/batchfile"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func written(t *testing.T, format batchfile.Format, columns []string, results ...*runnelv1.BatchResult) string {
	t.Helper()
	var out strings.Builder
	w, err := batchfile.NewWriter(&out, format, columns)
	require.NoError(t, err)
	defer w.Close()
	for _, result := range results {
		require.NoError(t, w.Write(result))
	}
	require.NoError(t, w.Finish())
	return out.String()
}

func TestResultsKeepColumnsAndSpreadOutputs(t *testing.T) {
	t.Parallel()
	columns := []string{"state", "input", "n"}
	results := []*runnelv1.BatchResult{
		{
			CustomId:     "007",
			RunId:        "r1",
			Input:        "a",
			MetadataJson: `{"state":"Ohio"}`,
			State:        runnelv1.RunState_RUN_STATE_FAILED,
			Error:        "no",
		},
		{
			CustomId: "2", RunId: "r2", Input: "<b>", MetadataJson: `{"state":"Utah","n":9007199254740993}`,
			State:  runnelv1.RunState_RUN_STATE_SUCCEEDED,
			Output: "{\"score\":-1.50,\n\"tags\":[\n1]}", Structured: true, Model: "p/m",
			Usage: &runnelv1.Usage{InputTokens: 10, OutputTokens: 5, CostUsd: 0.25},
		},
	}
	const failed = `{"custom_id":"007","input.state":"Ohio","input":"a","state":"failed","output":"","error":"no",` +
		`"run_id":"r1","input_tokens":0,"output_tokens":0,"cost_usd":0,"model":""}`
	const succeeded = `{"custom_id":"2","input.state":"Utah","input":"<b>","n":9007199254740993,"state":"succeeded",` +
		`"output":"{\"score\":-1.50,\n\"tags\":[\n1]}","error":"","run_id":"r2","input_tokens":10,"output_tokens":5,` +
		`"cost_usd":0.25,"output.score":-1.50,"output.tags":[1],"model":"p/m"}`
	require.Equal(t, failed+"\n"+succeeded+"\n", written(t, batchfile.JSONL, columns, results...))

	rows, err := csv.NewReader(strings.NewReader(written(t, batchfile.CSV, columns, results...))).ReadAll()
	require.NoError(t, err)
	require.Equal(t, [][]string{
		{
			"custom_id", "input.state", "input", "n", "state", "output", "error", "run_id", "input_tokens",
			"output_tokens", "cost_usd", "output.score", "output.tags", "model",
		},
		{"007", "Ohio", "a", "", "failed", "", "no", "r1", "0", "0", "0", "", "", ""},
		{
			"2", "Utah", "<b>", "9007199254740993", "succeeded", results[1].GetOutput(), "", "r2", "10", "5", "0.25",
			"-1.50", "[1]", "p/m",
		},
	}, rows)
}

func TestNoCellBecomesAFormula(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		"=1+1": "'=1+1", "+A1": "'+A1", "-2+3": "'-2+3", "@SUM(A1)": "'@SUM(A1)", "\t=1": "\t'=1", " \n=1": " \n'=1",
		"\u200b=1": "'\u200b=1", "＝1": "'＝1",
		"-12.5": "'-12.5", "a=b": "a=b", "re: x;=1+1;y": "re: x;'=1+1;y", "a\t@b\r+c\n -d": "a\t'@b\r'+c\n' -d",
		`a;"=1"`: `a;'"=1"`, "a;-1": "a;'-1", "a; b": "a; b",
	} {
		result := &runnelv1.BatchResult{
			CustomId: text, Input: text, Output: text, Error: text, MetadataJson: `{"=h":"=1"}`,
		}
		rows, err := csv.NewReader(strings.NewReader(written(t, batchfile.CSV, nil, result))).ReadAll()
		require.NoError(t, err)
		require.Equal(t, "'=h", rows[0][2])
		require.Equal(t, want, rows[1][0])
		if text == "-12.5" {
			want = text // a number, except at the start of a line
		}
		require.Equal(t, []string{want, "'=1", "unspecified", want, want}, rows[1][1:6])
	}
	structured := &runnelv1.BatchResult{Output: `{"a":"=1+1"}`, Structured: true}
	require.Contains(t, written(t, batchfile.CSV, nil, structured), ",'=1+1,\n")
}

func TestCSVRefusesToDropAnInputsColumn(t *testing.T) {
	t.Parallel()
	results := make([]*runnelv1.BatchResult, 1000)
	for i := range results {
		results[i] = &runnelv1.BatchResult{MetadataJson: fmt.Sprintf(`{"c%d":1}`, i)}
	}
	require.Contains(t, written(t, batchfile.JSONL, nil, results...), `"c999":1`)

	w, err := batchfile.NewWriter(io.Discard, batchfile.CSV, nil)
	require.NoError(t, err)
	defer w.Close()
	for _, result := range results[:999] { // the prompt is a column too
		require.NoError(t, w.Write(result))
	}
	require.ErrorContains(t, w.Write(results[999]), "more than 1000 different columns")
}

func TestAnUnknownOutcomeIsNotedUnderError(t *testing.T) {
	t.Parallel()
	result := &runnelv1.BatchResult{State: runnelv1.RunState_RUN_STATE_SUCCEEDED, UnknownCallCount: 1}
	require.Contains(t, written(t, batchfile.JSONL, nil, result), `"error":"a tool call has an unknown outcome`)
}
