package batchfile_test

import (
	"encoding/csv"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/batchfile"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func streamOf(results ...*runnelv1.BatchResult) batchfile.Results {
	return func(visit func(*runnelv1.BatchResult) error) error {
		for _, result := range results {
			if err := visit(result); err != nil {
				return err
			}
		}
		return nil
	}
}

// recordsOf reads a file's filled cells by column. It requires that no two columns differ only by case.
func recordsOf(t *testing.T, format batchfile.Format, file string) (records []map[string]string) {
	t.Helper()
	spellings := map[string]string{}
	add := func(names, texts []string) {
		record := map[string]string{}
		seen := map[string]bool{}
		for i, name := range names {
			require.False(t, seen[name], name)
			seen[name] = true
			require.Contains(t, []string{"", name}, spellings[strings.ToLower(name)])
			spellings[strings.ToLower(name)] = name
			if i < len(texts) && texts[i] != "" {
				record[name] = texts[i]
			}
		}
		records = append(records, record)
	}
	var rows [][]string
	var err error
	switch format {
	case batchfile.JSONL:
		for line := range strings.Lines(file) {
			var names, texts []string
			for name, value := range gjson.Parse(line).ForEach {
				names = append(names, name.Str)
				texts = append(texts, value.String())
			}
			add(names, texts)
		}
		return records
	case batchfile.XLSX:
		rows, err = openWorkbook(t, file).GetRows("Results")
	default:
		rows, err = csv.NewReader(strings.NewReader(file)).ReadAll()
	}
	require.NoError(t, err)
	for _, row := range rows[1:] {
		add(rows[0], row)
	}
	return records
}

func TestEveryValueHasAColumnOfItsOwn(t *testing.T) {
	t.Parallel()
	type record = map[string]string
	for name, test := range map[string]struct {
		metadata, outputs []string
		want              []record
	}{
		"inputs named like results": {
			metadata: []string{`{"State":"Ohio","MODEL":"T","Output.x":"1","ERROR":"e"}`},
			want: []record{{
				"input.State": "Ohio", "input.MODEL": "T", "input.Output.x": "1", "input.ERROR": "e", "model": "p/m",
			}},
		},
		"inputs among themselves": {
			metadata: []string{`{"Note":"a","note":"b","note":"c","note_2":"d"}`, `{"note":"e","NOTE":"f"}`},
			want: []record{
				{"Note": "a", "note_3": "b", "note_4": "c", "note_2": "d"}, {"note_3": "e", "NOTE_5": "f"},
			},
		},
		"results as input": {
			metadata: []string{`{"input.State":"Ohio","state":"failed","output":"old"}`},
			want:     []record{{"input.input.State": "Ohio", "input.state": "failed", "input.output": "old"}},
		},
		"fields by case": {
			outputs: []string{`{"Name":"a","name":"b"}`, `{"name":"c","Name":"d"}`},
			want:    []record{{"output.Name": "a", "output.name_2": "b"}, {"output.Name": "d", "output.name_2": "c"}},
		},
		"nested fields": {
			outputs: []string{`{"a":null}`, `{"a":{"city":"Oslo","geo":{"lat":59.9},"tags":[{"x":1}],"none":{}}}`},
			want: []record{{}, {
				"output.a":      `{"city":"Oslo","geo":{"lat":59.9},"tags":[{"x":1}],"none":{}}`,
				"output.a.city": "Oslo", "output.a.geo.lat": "59.9", "output.a.tags": `[{"x":1}]`,
				"output.a.none": "{}",
			}},
		},
		"dots in names": {
			outputs: []string{`{"a":{"b":1,"c.d":2},"a.b":3,"a.c":{"d":4}}`, `{"a.c":{"d":5}}`},
			want: []record{
				{"output.a.b": "3", "output.a.b_2": "1", "output.a.c.d": "2", "output.a.c.d_2": "4"},
				{"output.a.c.d_2": "5"},
			},
		},
		"deep fields": {
			outputs: []string{strings.Repeat(`{"a":`, 9) + "1" + strings.Repeat("}", 9)},
			want:    []record{{"output.a.a.a.a.a.a.a.a": `{"a":1}`}},
		},
	} {
		var results []*runnelv1.BatchResult
		for _, metadata := range test.metadata {
			results = append(results, &runnelv1.BatchResult{MetadataJson: metadata, Model: "p/m"})
		}
		for _, output := range test.outputs {
			results = append(results, &runnelv1.BatchResult{Output: output, Structured: true})
		}
		for _, format := range []batchfile.Format{batchfile.JSONL, batchfile.CSV, batchfile.XLSX} {
			records := recordsOf(t, format, written(t, format, nil, results...))
			require.Len(t, records, len(test.want))
			for i, want := range test.want {
				require.Subset(t, records[i], want, "%s as %s", name, format)
			}
		}
	}
}

func TestWideAnswersAreBoundedAndSaidToBe(t *testing.T) {
	t.Parallel()
	var fields []string
	for i := range 1200 {
		fields = append(fields, fmt.Sprintf(`"f%d":{"x":1}`, i))
	}
	result := &runnelv1.BatchResult{Output: "{" + strings.Join(fields, ",") + `,"F1199":2}`, Structured: true}

	record := recordsOf(t, batchfile.CSV, written(t, batchfile.CSV, nil, result))[0]
	require.Contains(t, record, "output.f999", "nested fields take no room from the top level")
	require.Contains(t, record, "output.f999.x")
	require.NotContains(t, record, "output.f1000")
	notes, err := batchfile.WriteResults(io.Discard, batchfile.CSV, nil, streamOf(result))
	require.NoError(t, err)
	require.Contains(t, strings.Join(notes, ""), "not all have a column")

	record = recordsOf(t, batchfile.JSONL, written(t, batchfile.JSONL, nil, result))[0]
	require.Subset(t, record, map[string]string{"output.f1199": `{"x":1}`, "output.F1199_2": "2"})
}

func TestCSVHasAByteOrderMarkOnlyOnRequest(t *testing.T) {
	t.Parallel()
	result := &runnelv1.BatchResult{Output: "Zürich"}
	plain := written(t, batchfile.CSV, nil, result)
	require.True(t, strings.HasPrefix(plain, "custom_id,"))
	require.Equal(t, "\xef\xbb\xbf"+plain, written(t, batchfile.CSVWithBOM, nil, result))
}
