package batchfile_test

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/batchfile"
)

// A batch that an earlier version uploaded is found again by its digest.
func TestTheDigestKeepsItsForm(t *testing.T) {
	t.Parallel()
	_, input := items(t, "input,n\r\n\"a\r\nb\", 1\r\n", batchfile.Options{})
	const item = "\x0a\x011" + "\x12\x03a\nb" + "\x22\x09" + `{"n":"1"}`
	require.Equal(t, fmt.Sprintf("%x", sha256.Sum256([]byte("19:"+item))), input.Digest)
}

func TestInchMarksAndRepeatedHeadersLoad(t *testing.T) {
	t.Parallel()
	all, input := items(t, "Notes,input,Notes,Notes_2\n3\",Monitor 27\",\"a, \"\"b\"\"\",c\nd,A 5\" x 7\" frame,e,f\n",
		batchfile.Options{})
	require.Equal(t, []string{`1|Monitor 27"`, `2|A 5" x 7" frame`}, prompts(all))
	require.Equal(t, `{"Notes":"3\"","Notes_3":"a, \"b\"","Notes_2":"c"}`, all[0].GetMetadataJson())
	require.Equal(t, []string{"Notes", "input", "Notes_3", "Notes_2"}, input.Columns)
	require.Empty(t, input.Notices)

	_, input = items(t, "n,input\n1,\"TV\n2,Monitor 27\"\n", batchfile.Options{})
	require.Contains(t, input.Notices[0], "line 2: a cell in quotes takes in lines that look like rows")
}

func TestEncodingsAreNamedAndNeverGuessed(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ encoding, text, want string }{
		{"windows-1252", "input;Gr\xf6\xdfe\nK\xf6ln \x80;1\n", "1|Köln €"},
		{"Shift_JIS", "input|n\n\x83\x7c\x95\x5c|1\n", "1|ポ表"},
		{"latin1", "{\"input\":\"K\xf6ln\"}", "1|Köln"},
		{"utf-16le", "i\x00n\x00p\x00u\x00t\x00\n\x00\xf6\x00", "1|ö"},
	} {
		all, _ := items(t, c.text, batchfile.Options{Encoding: c.encoding})
		require.Equal(t, []string{c.want}, prompts(all))
		require.Equal(t, batchfile.SettingEncoding, refusal(t, c.text, batchfile.Options{}).Listed[0].Setting)
	}
	require.ErrorContains(t, refusal(t, "input\na\n\xff\n", batchfile.Options{Encoding: "shift_jis"}),
		"line 3: this is not shift_jis text")
	marked := batchfile.Options{Encoding: "windows-1252"}
	all, _ := items(t, "\ufeffinput\nKöln \ufffd\n", marked)
	require.Equal(t, []string{"1|Köln \ufffd"}, prompts(all))
	require.ErrorContains(t, refusal(t, "\ufeffinput\nK\xf6ln\n", marked), "line 2: this is not UTF-8")
	require.ErrorContains(t, batchfile.Options{Encoding: "ansi"}.Validate(), `the encoding "ansi" is not known`)
}

func TestSkippedRowsFailInTheirPlace(t *testing.T) {
	t.Parallel()
	const text = "custom_id,input,n\na,one,1\na,two,2\nb,,3\n\"c\" d,four,4\n4,five,5\ne,six\n"
	require.True(t, refusal(t, text, batchfile.Options{}).Skippable)

	opts := batchfile.Options{SkipInvalid: true}
	all, input := items(t, text, opts)
	require.Equal(t, []string{"a|one", "a (line 3)|", "b|", "4 (line 5)|", "4|five", "e|"}, prompts(all))
	require.Empty(t, all[0].GetError())
	require.Equal(t, `line 3: the custom_id "a" is already on line 2`, all[1].GetError())
	require.Equal(t, `{"input":"two","n":"2"}`, all[1].GetMetadataJson())
	require.EqualValues(t, 4, input.Invalid.Count())

	for text, want := range map[string]string{
		"input,n\na,1\n\"b,2\nc,3\n":    "line 3: a quote is left open",
		"input,n\na,1\n\"b,2\nc,27\"\n": "line 3: a quote seems to be left open",
		"text,n\na,1\n":                 `there is no column "input"`,
		"input,n\n,1\n":                 "every row has a mistake",
	} {
		require.ErrorContains(t, refusal(t, text, opts), want)
		require.False(t, refusal(t, text, batchfile.Options{}).Skippable)
	}
}

func TestANoteBesideTheTableGetsAColumn(t *testing.T) {
	t.Parallel()
	all, input := items(t, "input,n,,\na,1,,\nb,2,, note \nc,3,,\n", batchfile.Options{})
	require.Equal(t, `{"n":"1"}`, all[0].GetMetadataJson())
	require.Equal(t, `{"n":"2","column_4":"note"}`, all[1].GetMetadataJson())
	require.Equal(t, []string{"input", "n", "column_4"}, input.Columns)

	all, _ = items(t, "input,column_3,\na,1,2\n", batchfile.Options{})
	require.Equal(t, `{"column_3":"1","column_3_2":"2"}`, all[0].GetMetadataJson())
	require.ErrorContains(t, refusal(t, "input,n,\none, two,1,\n", batchfile.Options{}),
		"line 2: there are 4 cells, and the header has 3")
	unquoted := refusal(t, "input,label,\nSlow, but good,pos\nFine,pos\n", batchfile.Options{Limit: 5})
	require.ErrorContains(t, unquoted, "line 2: a cell is in a column without a title")
	require.EqualValues(t, 1, unquoted.Count())
}

func TestRowsThatAreTooLargeCanBeSkipped(t *testing.T) {
	t.Parallel()
	wide := func(prefix string, count int) string {
		var members strings.Builder
		for i := range count {
			fmt.Fprintf(&members, `"%s%d":1,`, prefix, i)
		}
		return "{" + members.String() + `"input":"a","custom_id":"` + prefix + "\"}\n"
	}
	long := `{"input":"` + strings.Repeat("x", 9<<20) + `"}`
	text := wide("k", 1000) + long + "\n" + `{"input":"b","n":1}` + "\n" + long
	all, input := items(t, text, batchfile.Options{SkipInvalid: true})
	require.Equal(t, []string{"k|", "2|", "3|b", "4|"}, prompts(all))
	require.Empty(t, all[0].GetMetadataJson())
	require.Equal(t, "line 4: a row is larger than 8 MiB", all[3].GetError())
	require.Equal(t, []string{"input", "n"}, input.Columns)
	require.Empty(t, input.Notices)

	_, input = items(t, wide("a", 600)+wide("b", 600), batchfile.Options{})
	require.Contains(t, input.Notices[0], "the results can only be JSON Lines")
}
