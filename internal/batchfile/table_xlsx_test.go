package batchfile_test

import (
	"archive/zip"
	"io/fs"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/xuri/excelize/v2"

	"github.com/runnel-dev/runnel/internal/batchfile"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func openWorkbook(t *testing.T, file string) *excelize.File {
	t.Helper()
	book, err := excelize.OpenReader(strings.NewReader(file))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, book.Close()) })
	return book
}

func sheetXML(t *testing.T, file string) string {
	t.Helper()
	archive, err := zip.NewReader(strings.NewReader(file), int64(len(file)))
	require.NoError(t, err)
	sheet, err := fs.ReadFile(archive, "xl/worksheets/sheet1.xml")
	require.NoError(t, err)
	return string(sheet)
}

func TestAWorkbookKeepsEveryText(t *testing.T) {
	t.Parallel()
	texts := []string{
		"007", "12345678901234567890", "=1+1", "@A1", "1e5", " a\r\n\tb ", "<&>\"'", "Zürich 😀",
		"\x00\x1b[0m\x7f\uffff", "_x0041_", "_x0041_x0042_", "_x005F_x0041_", "_xD800_", "_x0041\x01", "_x0041",
	}
	var results []*runnelv1.BatchResult
	for _, text := range texts {
		results = append(results, &runnelv1.BatchResult{CustomId: text, Output: text})
	}
	file := written(t, batchfile.XLSX, nil, results...)
	records := recordsOf(t, batchfile.XLSX, file)
	for i, text := range texts {
		require.Subset(t, records[i], map[string]string{"custom_id": text, "output": text})
	}
	sheet := sheetXML(t, file)
	require.NotContains(t, sheet, "<f>")
	require.Contains(t, sheet, ">_x0000__x001B_[0m_x007F__xFFFF_<")
	require.Contains(t, sheet, ">_x005F_x0041_x005F_x0042_<")
}

func TestAWorkbookHasNumbersOnlyWhereTheyStayExact(t *testing.T) {
	t.Parallel()
	for value, want := range map[string]string{
		`-1.50`: `><v>-1.5</v>`, `0`: `><v>0</v>`, `1e3`: `><v>1000</v>`, `123456789012345`: `><v>123456789012345</v>`,
		`9007199254740993`: `<t>9007199254740993</t>`, `0.12345678901234567`: `<t>0.12345678901234567</t>`,
		`1e999`: `<t>1e999</t>`, `1e-999`: `<t>1e-999</t>`, `"12"`: `<t>12</t>`, `true`: `<t>true</t>`,
	} {
		result := &runnelv1.BatchResult{Output: `{"n":` + value + `}`, Structured: true}
		_, lastCell, _ := strings.Cut(sheetXML(t, written(t, batchfile.XLSX, nil, result)), `r="J2"`)
		require.Contains(t, lastCell, want)
	}
}

func TestALongTextContinuesInTheNextColumns(t *testing.T) {
	t.Parallel()
	fits := strings.Repeat("é", excelize.TotalCellChars)
	long := strings.Repeat("😀", 20_000) + strings.Repeat("\x01_x0041_", 2000)
	var file strings.Builder
	notes, err := batchfile.WriteResults(&file, batchfile.XLSX, nil, streamOf(
		&runnelv1.BatchResult{Input: fits, Output: long, RunId: "r1"},
		&runnelv1.BatchResult{Output: "short", RunId: "r2"},
	))
	require.NoError(t, err)
	require.Len(t, notes, 1)
	require.Contains(t, notes[0], `under "output" continue under "output (part 2)"`)

	records := recordsOf(t, batchfile.XLSX, file.String())
	require.Equal(t, long, records[0]["output"]+records[0]["output (part 2)"]+records[0]["output (part 3)"])
	require.Subset(t, records[0], map[string]string{"input": fits, "run_id": "r1"})
	require.Subset(t, records[1], map[string]string{"output": "short", "run_id": "r2"})
}

func TestAWorkbookHasAFixedHeaderAndFittingColumns(t *testing.T) {
	t.Parallel()
	file := written(t, batchfile.XLSX, nil, &runnelv1.BatchResult{Input: strings.Repeat("a", 500)})
	require.Contains(t, sheetXML(t, file),
		`<cols><col min="1" max="1" width="11" customWidth="1"/><col min="2" max="2" width="60" customWidth="1"/>`)
	book := openWorkbook(t, file)
	panes, err := book.GetPanes("Results")
	require.NoError(t, err)
	require.True(t, panes.Freeze)
	require.Equal(t, 1, panes.YSplit)
	id, err := book.GetCellStyle("Results", "A1")
	require.NoError(t, err)
	style, err := book.GetStyle(id)
	require.NoError(t, err)
	require.True(t, style.Font.Bold)
}
