package batchfile_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/runnel-dev/runnel/internal/batchfile"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// items checks and reads a file as the command does.
func items(t *testing.T, text string, opts batchfile.Options) (all []*runnelv1.BatchItem, checked *batchfile.Input) {
	t.Helper()
	checked, err := batchfile.Check(t.Context(), strings.NewReader(text), opts)
	require.NoError(t, err)
	t.Cleanup(checked.Close)
	require.NoError(t, checked.Items(t.Context(), func(item *runnelv1.BatchItem) error {
		all = append(all, item)
		return nil
	}))
	require.Len(t, all, int(checked.Count))
	return all, checked
}

// refusal returns the mistakes for which a file is refused.
func refusal(t *testing.T, text string, opts batchfile.Options) *batchfile.Mistakes {
	t.Helper()
	_, err := batchfile.Check(t.Context(), strings.NewReader(text), opts)
	var mistakes *batchfile.Mistakes
	require.ErrorAs(t, err, &mistakes)
	return mistakes
}

func prompts(all []*runnelv1.BatchItem) (texts []string) {
	for _, item := range all {
		texts = append(texts, item.GetCustomId()+"|"+item.GetInput())
	}
	return texts
}

func template(t *testing.T, text string) *batchfile.Template {
	t.Helper()
	parsed, err := batchfile.ParseTemplate(text)
	require.NoError(t, err)
	return parsed
}

func TestSavedFormsGiveTheSameBatch(t *testing.T) {
	t.Parallel()
	want := []string{"007|Where is order 1, please?", "b-2|Grüße aus Köln", `c-3|Say "hi"`}
	paths, err := filepath.Glob("testdata/same/*")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			data, err := os.ReadFile(path)
			require.NoError(t, err)
			text := string(data)
			wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
			require.NoError(t, err)
			for _, form := range []string{
				text, "\ufeff" + text, wide, strings.ReplaceAll(text, "\n", "\r\n"),
				strings.ReplaceAll(text, "\n", "\r"), strings.TrimRight(text, "\n"),
			} {
				for _, name := range []string{path, "standard input"} {
					all, _ := items(t, form, batchfile.Options{Name: name})
					require.Equal(t, want, prompts(all), "%q", form)
				}
			}
		})
	}
}

func TestMistakesNameTheirLine(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, text, template, want string }{
		{
			"a.jsonl", "{\"input\":\"a\"}\n\n{\"input\":\"b\"\n", "",
			"a.jsonl: line 3: this is not one whole JSON object",
		},
		{"a.jsonl", "{\"input\":\"a\"}{\"input\":\"b\"}\n", "", "line 1: this is not one whole JSON object"},
		{
			"a.jsonl", "// note\n{\"input\":\"a\"}\n", "",
			`line 1: expected a whole JSON object on each line, not "// note"`,
		},
		{
			"a.jsonl", "{\"input\":\"a\",\"custom_id\":7}\n{\"input\":\"b\",\"custom_id\":\"7\"}\n", "",
			`line 2: the custom_id "7" is already on line 1`,
		},
		{
			"a.jsonl", "{\"input\":\"a\",\"custom_id\":2}\n{\"input\":\"b\"}\n", "",
			`line 2: the custom_id "2" is already on line 1`,
		},
		{"a.jsonl", "{\"a\":1,\"b\":2}\n{\"a\":1}\n", "{{a}} {{b}}", `line 2: there is no column "b", only ["a"]`},
		{"a.jsonl", "{\"input\":null}\n", "", "line 1: there is nothing under input"},
		{"a.jsonl", "{\"input\":\"a\",\"Input\":\"b\"}\n", "", `line 1: two columns are named "input"`},
		{"a.jsonl", "{\"input\":\"a\",\"custom_id\":\"x\\ny\"}\n", "", "line 1: the custom_id \"x\\ny\" must be"},
		{
			"a.jsonl", "{\"input\":\"" + strings.Repeat("x", 1<<20+1) + "\"}\n", "",
			"line 1: the prompt is 1048577 bytes",
		},
		{"a.jsonl", "{\"input\":\"K\xf6ln\"}\n", "", "line 1: this is not UTF-8"},
		{"a.json", "[\n {\"input\":\"a\"}]", "", "one JSON array"},
		{"a.csv", "Title\n\nid,text\n1,a\n", "", `line 3: there is no column "input", only ["id" "text"]; rename one`},
		{"a.csv", "id;text\n1;a, b, c\n", "{{txt}}", `line 1: there is no column "txt", only ["id" "text"]`},
		{
			"a.csv", "Title\ncustom_id,input\n1,\"two\nlines\"\n1,b\n", "",
			`line 5: the custom_id "1" is already on line 3`,
		},
		{"a.csv", "custom_id,input\n1,a, b\n", "", "line 2: there are 3 cells, and the header has 2"},
		{"a.csv", "input,n\na,1\nb\n", "", "line 3: there are 1 cells, and the header has 2"},
		{"a.csv", "input,n\n\"a,1\nb,2\n", "", "line 2: a quote is left open"},
		{"a.csv", "input,n\n\"Big\" disk,1\n", "", "line 2: a quote is left open, or one within a cell"},
		{"a.csv", "input,n\n\"a,1\nb,2\n\"c\",3\n", "", "line 2: a quote is left open"},
		{"a.csv", "input,n\n5\" disk,1\n\"TV,2\nMonitor 27\",3\n", "", "line 3: a quote seems to be left open"},
		{"a.csv", "input,n\na,1\ninput,n\n", "", "line 3: this repeats the header"},
		{"a.csv", "input,n,n\na,1,2\n", "{{n}}", `line 1: two columns are named "n"`},
		{"a.csv", "Name,name\na,b\n", "{{NAME}}", `line 1: two columns are named "NAME"`},
		{"a.csv", "input,custom_id,Custom ID\na,1,2\n", "", `line 1: two columns are named "custom_id"`},
		{"a.xls", "<html><table>", "", "this is HTML or XML"},
		{"a.csv", "input,n\na,1\n,1\n", "", "line 3: there is nothing under input"},
		{"a.csv", "input,n\nK\xf6ln,1\n", "", "line 2: this is not UTF-8"},
		{"a.csv", "i\x00n\x00p\x00u\x00t\x00\n\x00", "", "line 1: this is not UTF-8"},
		{
			"a.csv", "id,text\n1,good\n2,fine\n3,font, text, layout\n4,a,b,c\n", "{{text}}",
			"line 4: there are 4 cells, and the header has 2",
		},
		{"a.csv", "Text\n\nid,text\n1,a\n", "{{text}}", "line 1: this or line 3 could be the header"},
		{
			"a.csv", "id,body\n1,text\n2,b\n", "{{text}}",
			`line 2: this names the columns ["text"], but line 1 looks like`,
		},
		{"a.csv", "id,body\n1,\"a\ninput\nb\n\"\n", "", `line 1: there is no column "input"`},
		{"a.csv", "input\n5\" disk\n\n\"a\nb\"\nc\n\"open\nd\n", "", "line 7: a quote is left open"},
		{"a.csv", "input\n\"a\nb\"\n\nK\xf6ln\n", "", "line 5: this is not UTF-8"},
		{"a.csv", "input,n\n", "", "there are no rows"},
		{"a.csv", " \n", "", "the file is empty"},
		{"a.xlsx", "PK\x03\x04", "", "workbook"},
		{"a.csv", "```csv\ninput\na\n```\n", "", "code fence"},
		{"a.jsonl", strings.Repeat("x\n", 25), "", "a.jsonl: 15 more lines have mistakes"},
	} {
		opts := batchfile.Options{Name: c.name, Limit: 1}
		if c.template != "" {
			opts.Template = template(t, c.template)
		}
		_, err := batchfile.Check(t.Context(), strings.NewReader(c.text), opts)
		require.ErrorContains(t, err, c.want)
	}
}

func TestTheFirstLineThatNamesTheColumnsIsTheHeader(t *testing.T) {
	t.Parallel()
	for text, want := range map[string][]string{
		"input\nSummarize this\ninput, output\nfoo, bar\n":      {"1|Summarize this", "2|input, output", "3|foo, bar"},
		"n,input\n1,\"Fill in:\n| n | input | output |\"\n2,b":  {"1|Fill in:\n| n | input | output |", "2|b"},
		"input\n\"Fill in:\n| n | input | output |\"\nb":        {"1|Fill in:\n| n | input | output |", "2|b"},
		"input\r\nWhat is 5\" in cm?\r\n\"Say \"\"hi\"\"\"\r\n": {`1|What is 5" in cm?`, `2|Say "hi"`},
	} {
		all, summary := items(t, text, batchfile.Options{})
		require.Equal(t, want, prompts(all))
		require.Empty(t, summary.Notices)
	}
}

func TestCellsStayAsWritten(t *testing.T) {
	t.Parallel()
	opts := batchfile.Options{
		Template:  template(t, `{"x":{"zip":{{ Zip Code }}}} {{.note}}`),
		Variables: []string{"zip_code"},
	}
	all, summary := items(t, "zip code,Note,\n007,\"  {{zip_code}}\n<b>\",\n", opts)
	require.Equal(t, []string{"1|{\"x\":{\"zip\":007}}   {{zip_code}}\n<b>"}, prompts(all))
	require.Equal(t, `{"zip code":"007","Note":"  {{zip_code}}\n<b>"}`, all[0].GetMetadataJson())
	require.Equal(t, map[string]string{"zip_code": "007"}, all[0].GetVariables())
	require.Equal(t, []string{"zip code", "Note"}, summary.Columns)

	all, _ = items(t, `{"zip_code":9007199254740993,"note":{"a":1.50}}`, opts)
	require.Equal(t, []string{`1|{"x":{"zip":9007199254740993}} {"a":1.50}`}, prompts(all))
	require.Equal(t, `{"zip_code":9007199254740993,"note":{"a":1.50}}`, all[0].GetMetadataJson())

	all, _ = items(t, "input\nOne, two; three\n\n\"Four, five\"\n", batchfile.Options{})
	require.Equal(t, []string{"1|One, two; three", "2|Four, five"}, prompts(all))

	err := batchfile.Options{Template: template(t, "Classify {text}")}.Validate()
	require.ErrorContains(t, err, "names no column")
}

func TestDigestCoversTheRowsInUse(t *testing.T) {
	t.Parallel()
	digest := func(text string, limit int64) string {
		_, summary := items(t, text, batchfile.Options{Limit: limit})
		return summary.Digest
	}
	require.Equal(t, digest("input,n\na,1\n", 0), digest("Report\nINPUT;n\na;1\nb;2\n", 1))
	require.NotEqual(t, digest("input,n\na,1\n", 0), digest("input,n\na,2\n", 0))
}

func TestAnEndlessRowIsRefused(t *testing.T) {
	t.Parallel()
	for start, filler := range map[string]string{"n,input\n1,\"open\n": "2,b\n", "\n{\"input\":\"": "xxxx"} {
		err := refusal(t, start+strings.Repeat(filler, 3<<20), batchfile.Options{})
		require.ErrorContains(t, err, "line 2: a row is larger than 8 MiB")
	}
}

func FuzzCheckedFilesCanBeRead(f *testing.F) {
	for _, seed := range []string{"T\ninput;n\n\"a\";1\n", "{\"input\":\"a\",\"n\":[1]}\n", "input\ra\r"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := batchfile.Check(t.Context(), strings.NewReader(text), batchfile.Options{}); err == nil {
			all, _ := items(t, text, batchfile.Options{})
			for _, item := range all {
				all := fmt.Sprint(item.GetCustomId(), item.GetInput(), item.GetMetadataJson())
				require.Equal(t, strings.ToValidUTF8(all, ""), all)
			}
		}
	})
}
