package batchfile_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/batchfile"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestATimesheetThatCountsFrom1904(t *testing.T) {
	t.Parallel()
	parts := bookParts(tab{name: "Data", rows: sheetData("input",
		`<c s="0"><v>1.5</v></c>`, `<c s="0"><v>-0.0625</v></c>`, `<c s="1"><v>-0.0625</v></c>`)})
	parts["xl/workbook.xml"] = strings.Replace(parts["xl/workbook.xml"], "<sheets>",
		`<workbookPr date1904="1"/><sheets>`, 1)
	parts["xl/styles.xml"] = `<styleSheet ` + spreadsheetML +
		`><cellXfs><xf numFmtId="46"/><xf numFmtId="20"/></cellXfs></styleSheet>`
	all, _ := items(t, zipped(t, parts), batchfile.Options{})
	require.Equal(t, []string{"1|36:00:00", "2|-1:30:00", "3|-1:30"}, prompts(all))
}

func TestASheetMayHaveAnyName(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("Quarterly ", 4) + "rows"
	file := zipped(t, bookParts(
		tab{name: "'Notes' 1/2", rows: sheetData("none")}, tab{name: long, rows: sheetData("input", "a")}))
	for _, name := range []string{"", long} {
		all, input := items(t, file, batchfile.Options{Sheet: name})
		require.Equal(t, []string{"1|a"}, prompts(all))
		require.Equal(t, []string{"'Notes' 1/2", long}, input.Sheets)
	}
}

func TestNoSheetIsTakenInPlaceOfADamagedOne(t *testing.T) {
	t.Parallel()
	file := zipped(t, bookParts(tab{name: "New", rows: "<row>"}, tab{name: "Old", rows: sheetData("input", "a")}))
	require.Equal(t, batchfile.SettingSheet, refusal(t, file, batchfile.Options{}).Listed[0].Setting)
	all, _ := items(t, file, batchfile.Options{Sheet: "Old"})
	require.Equal(t, []string{"1|a"}, prompts(all))
}

func TestASheetIsFoundByAHeaderOfTwoRows(t *testing.T) {
	t.Parallel()
	rows := sheetData("team|Score", "|low|high", "red|1|2")
	scores := tab{name: "Scores", rows: rows, after: merged("A1:A2", "B1:C1")}
	glossary := tab{name: "Glossary", rows: sheetData("team|who plays", "low|the worst score")}
	opts := batchfile.Options{Template: template(t, "{{team}} {{low}}")}
	all, _ := items(t, zipped(t, bookParts(glossary, scores)), opts)
	require.Equal(t, []string{"1|red 1"}, prompts(all))
}

func TestACellBesideTheTableIsNoPartOfItsHeader(t *testing.T) {
	t.Parallel()
	for want, file := range map[string]string{
		"1|a 2|b 3|c 4|d": oneSheet(t, merged("A1:A4"), "Q1|input|n", "|a|1", "|b|2", "|c|3", "|d|4"),
		"1|a":             oneSheet(t, merged("A1:A20"), "|input|n", "|a|1"),
		"1|a 2|b":         oneSheet(t, merged("A1:A20", "B1:B2", "C1:D1"), "|input|Score", "||lo|hi", "|a|1|2", "|b"),
	} {
		all, _ := items(t, file, batchfile.Options{})
		require.Equal(t, want, strings.Join(prompts(all), " "))
	}
	blankFirst := oneSheet(t, merged("A1:A20"), "|input|n", "||1", "|b|2")
	require.ErrorContains(t, refusal(t, blankFirst, batchfile.Options{}), "row 2: there is nothing under input")
	group := oneSheet(t, merged("A1:A2", "B1:C1"), "team|input", "|low|high", "red|1|2")
	require.ErrorContains(t, refusal(t, group, batchfile.Options{}), `there is no column "input"`)
}

func TestNumbersComeBackAsNumbers(t *testing.T) {
	t.Parallel()
	number := func(value string) string { return "<c><v>" + value + "</v></c>" }
	all, input := items(t, oneSheet(t, merged("B2:B3", "C2:C3"), "input|amount|code|card|word",
		"a|"+number("-12.5")+"|12|"+number("4111111111111111")+"|"+number("true"),
		"b||"+number("3"),
	), batchfile.Options{})
	require.Equal(t, `{"amount":-12.5,"code":"12","card":"4111111111111111","word":"true"}`, all[0].GetMetadataJson())
	require.Equal(t, `{"amount":-12.5,"code":"12","card":"","word":""}`, all[1].GetMetadataJson())
	results := written(t, batchfile.XLSX, input.Columns, &runnelv1.BatchResult{MetadataJson: all[0].GetMetadataJson()})
	require.Contains(t, sheetXML(t, results), `<v>-12.5</v>`)
}
