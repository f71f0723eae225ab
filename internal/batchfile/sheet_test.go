package batchfile_test

import (
	"archive/zip"
	"bytes"
	"fmt"
	"html"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/xuri/excelize/v2"

	"github.com/runnel-dev/runnel/internal/batchfile"
)

const spreadsheetML = `xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"`

func zipped(t *testing.T, parts map[string]string) string {
	t.Helper()
	var file bytes.Buffer
	archive := zip.NewWriter(&file)
	for name, text := range parts {
		part, err := archive.Create(name)
		require.NoError(t, err)
		_, err = io.WriteString(part, text)
		require.NoError(t, err)
	}
	require.NoError(t, archive.Close())
	return file.String()
}

// tab is a sheet for bookParts. after follows its rows.
type tab struct{ name, state, rows, after string }

// bookParts returns the parts of a workbook whose XML a test decides.
func bookParts(tabs ...tab) map[string]string {
	const office = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
	const opening = `<Relationships xmlns="http://schemas.openxmlformats.org/package/2006/relationships">`
	parts := map[string]string{
		"_rels/.rels": opening + `<Relationship Id="w" Type="` + office + `/officeDocument" ` +
			`Target="xl/workbook.xml"/></Relationships>`,
	}
	var sheets, relations strings.Builder
	for i, tab := range tabs {
		fmt.Fprintf(&sheets, `<sheet name=%q state=%q sheetId="%d" r:id="r%[3]d"/>`, tab.name, tab.state, i+1)
		fmt.Fprintf(&relations, `<Relationship Id="r%d" Type="%s/worksheet" Target="worksheets/sheet%[1]d.xml"/>`,
			i+1, office)
		parts[fmt.Sprintf("xl/worksheets/sheet%d.xml", i+1)] = fmt.Sprintf(
			`<worksheet %s><sheetData>%s</sheetData>%s</worksheet>`, spreadsheetML, tab.rows, tab.after)
	}
	parts["xl/workbook.xml"] = fmt.Sprintf(`<workbook %s xmlns:r=%q><sheets>%s</sheets></workbook>`,
		spreadsheetML, office, &sheets)
	parts["xl/_rels/workbook.xml.rels"] = opening + relations.String() + `</Relationships>`
	return parts
}

// sheetData turns lines of cells, separated by |, into rows. A cell is text, unless it is XML already.
func sheetData(lines ...string) string {
	var rows strings.Builder
	for _, line := range lines {
		rows.WriteString("<row>")
		for text := range strings.SplitSeq(line, "|") {
			if !strings.HasPrefix(text, "<") {
				text = `<c t="inlineStr"><is><t>` + text + `</t></is></c>`
			}
			rows.WriteString(text)
		}
		rows.WriteString("</row>")
	}
	return rows.String()
}

func oneSheet(t *testing.T, after string, lines ...string) string {
	return zipped(t, bookParts(tab{name: "Data", rows: sheetData(lines...), after: after}))
}

// The files have an empty first sheet, a title above the header, and a formula without a result. That of openpyxl
// counts its dates from 1904.
func TestWorkbooksOfOtherWritersAreReadAsShown(t *testing.T) {
	t.Parallel()
	for _, writer := range []string{"openpyxl", "xlsxwriter"} {
		data, err := os.ReadFile("testdata/workbooks/" + writer + ".xlsx")
		require.NoError(t, err)
		all, _ := items(t, string(data), batchfile.Options{Name: "misnamed.csv"})
		require.Equal(t, []string{
			"date|2024-03-09", "time|9 Mar 2024 2:05 PM", "zip|02134", "share|12.5%", "price|-1,234.50 €",
			"card|4111111111111111", "sum|0.3", "flag|TRUE", "lines|Köln\n <&>", "rich|very bold",
		}, prompts(all))
		mistakes := refusal(t, string(data), batchfile.Options{Template: template(t, "{{input}} {{total}}")})
		require.ErrorContains(t, mistakes, `sheet "Data", row 13: the formula in C13 has no saved result`)
	}
}

func TestCellsAreReadAsShown(t *testing.T) {
	t.Parallel()
	const moment = "45360.586805555555"
	const accounting = `_-* #,##0.00\ "€"_-;\-* #,##0.00\ "€"_-;_-* "-"??\ "€"_-;_-@_-`
	const phone = "[<=9999999]###-####;(###) ###-####"
	cases := []struct {
		format            any // a code, or the ID of a built-in one
		kind, value, want string
	}{
		{0, "n", "1234567890123", "1234567890123"},
		{0, "n", "1.2345678901234E+17", "123456789012340000"},
		{0, "n", "1.1000000000000001", "1.1"},
		{0, "n", "-1.0000000000000001E-5", "-0.00001"},
		{0, "b", "0", "FALSE"},
		{0, "str", "a_x000D_\nb_x005F_x000D_", "a\r\nb_x000D_"},
		{0, "s", "0", "東京\r\n_x000D_"},
		{49, "n", "12", "12"},
		{2, "n", "1.0049999999999999", "1.01"},
		{2, "n", "-0.001", "0.00"},
		{3, "n", "999999.5", "1,000,000"},
		{9, "n", "0.28999999999999998", "29%"},
		{11, "n", "-12345.6", "-1.23E+04"},
		{12, "n", "0.75", "3/4"},
		{7, "n", "-5", "($5.00)"},
		{14, "n", moment, "2024-03-09"},
		{22, "n", moment, "2024-03-09 14:05"},
		{31, "n", moment, "2024-03-09"},
		{46, "n", "1.5", "36:00:00"},
		{15, "d", "2024-03-09T14:05:00", "9-Mar-24"},
		{20, "d", "09:05:00", "9:05"},
		{`[$-F800]dddd\,\ mmmm\ dd\,\ yyyy`, "n", moment, "2024-03-09"},
		{`[$-407]d\.\ mmmm\ yyyy;@`, "n", moment, "9. März 2024"},
		{"dd/mm/yyyy", "str", "soon", "soon"},
		{`[$-2000000]yyyy/mm/dd hh:mm`, "n", "45360.586886574074", "2024-03-09 14:05:07"},
		{"000-00-0000", "n", "12345678", "012-34-5678"},
		{phone, "n", "5551234567", "(555) 123-4567"},
		{phone, "n", "1234567", "123-4567"},
		{accounting, "n", "-1234.5", "-1,234.50 €"},
		{accounting, "n", "0", "- €"},
		{`0.0#;[Red](0.0#)`, "n", "-2.5", "(2.5)"},
		{`0.0,,"M"`, "n", "1234567", "1.2M"},
		{`General" kg"`, "n", "-5", "-5 kg"},
		{`"A1-"000`, "n", "7", "A1-007"},
		{`"yes";;"no"`, "n", "0", "no"},
		{`"No. "@`, "str", "7", "No. 7"},

		{`0.00;[Red]0.00`, "n", "-1234.1", "-1234.10"},
		{`"$"#,##0.00_);[Red]\$#,##0.0\ `, "n", "-1234.1", "-$1,234.1"},
		{`[Red][<0]0.00;0.00`, "n", "-5", "-5.00"},
		{`\+0%;[Color10]0%`, "n", "-0.5", "-50%"},
		{`General;[Red]General`, "n", "-5", "-5"},
		{`0;[Red]\-0`, "n", "-5", "-5"},
		{`[>=0]0;(0)`, "n", "-5", "(5)"},
		{`0;"▲"0`, "n", "-5", "▲5"},
		{`0" Dr";0" Cr"`, "n", "-5", "5 Cr"},

		{55, "n", "0.5625", "13:30:00"},
		{34, "n", "45360", "2024-03-09"},
		{53, "n", moment, "2024-03-09 14:05:00"},
		{68, "n", "0.125", "12.50%"},
		{14, "n", "-3", "-3"},
		{14, "n", "20240309", "20240309"},
		{"yyyy-mm-dd hh:mm:ss.000", "n", "45360.586895254630", "2024-03-09 14:05:07.750"},
		{"h:mm:ss.00 AM/PM", "n", "45360.586895254630", "2:05:07.75 PM"},
		{"yyyy-mm-dd hh:mm:ss.0", "n", "45360.9999999", "2024-03-10 00:00:00.0"},
		{"yyyy-mm-dd hh:mm:ss.000", "d", "2024-03-09T14:05:07.001", "2024-03-09 14:05:07.001"},
		{47, "n", "0.00071412037", "01:01.7"},
		{"[ss].00", "n", "0.00071412037", "61.70"},
		{`[hh]"h "mm"m"`, "n", "0.0625", "01h 30m"},
		{"[mm]:ss", "n", "100.5", "144720:00"},
		{"[h]:mm;[Red][h]:mm", "n", "-1.0625", "-25:30"},
		{"[h]:mm;-[h]:mm", "n", "-1.0625", "-25:30"},
	}
	lines := []string{"input"}
	var codes, styles string
	for i, c := range cases {
		id, isBuiltIn := c.format.(int)
		if !isBuiltIn {
			id = 164 + i
			codes += fmt.Sprintf(`<numFmt numFmtId="%d" formatCode="%s"/>`, id, html.EscapeString(fmt.Sprint(c.format)))
		}
		styles += fmt.Sprintf(`<xf numFmtId="%d"/>`, id)
		lines = append(lines, fmt.Sprintf(`<c t=%q s="%d"><v>%s</v></c>`, c.kind, i, c.value))
	}
	parts := bookParts(tab{name: "Data", rows: sheetData(lines...)})
	parts["xl/styles.xml"] = fmt.Sprintf(`<styleSheet %s><numFmts>%s</numFmts><cellXfs>%s</cellXfs></styleSheet>`,
		spreadsheetML, codes, styles)
	parts["xl/sharedStrings.xml"] = `<sst ` + spreadsheetML + "><si><t>東京_x000D_\n_x005F_x000D_</t>" +
		`<rPh sb="0" eb="2"><t>トウキョウ</t></rPh></si></sst>`

	strict := strings.NewReplacer(
		"schemas.openxmlformats.org/spreadsheetml/2006", "purl.oclc.org/ooxml/spreadsheetml",
		"schemas.openxmlformats.org/officeDocument/2006", "purl.oclc.org/ooxml/officeDocument")
	for range 2 {
		all, _ := items(t, zipped(t, parts), batchfile.Options{})
		require.Len(t, all, len(cases))
		for i, c := range cases {
			require.Equal(t, c.want, all[i].GetInput(), "%s as %v", c.value, c.format)
		}
		for name, text := range parts {
			parts[name] = strict.Replace(text)
		}
	}
}

func merged(areas ...string) string {
	return `<mergeCells><mergeCell ref="` + strings.Join(areas, `"/><mergeCell ref="`) + `"/></mergeCells>`
}

func TestTheLayoutOfASheet(t *testing.T) {
	t.Parallel()
	opts := batchfile.Options{Template: template(t, "{{team}}")}
	metadata := func(file string) (objects []string) {
		all, _ := items(t, file, opts)
		for _, item := range all {
			objects = append(objects, item.GetMetadataJson())
		}
		return objects
	}
	require.Equal(t, []string{`{"team":"red","n":"1"}`, `{"team":"red","n":"2"}`, `{"team":"blue","n":""}`},
		metadata(oneSheet(t, merged("A2:A4", "A5:B5"), "team|n", "red|1", "unseen|2", "", "blue|unseen")))
	require.Equal(t, []string{`{"team":"red","low":"1","high":"2"}`},
		metadata(oneSheet(t, merged("A1:A2", "B1:C1"), "team|Score", "|low|high", "red|1|2")))
	require.Equal(t, []string{`{"n":"#N/A","team":"red","column_5":"note"}`},
		metadata(oneSheet(t, "", "|Team", "", "|n|team", `|<c t="e"><v>#N/A</v></c>|red||note`, " | ")))

	gaps := `<row r="3"><c r="B3" t="str"><v>input</v></c></row>` +
		`<row r="4" hidden="1"><c r="B4"><f>1+1</f><v>2</v></c></row>` +
		`<row r="5"><c r="B5" t="str"><f>""</f><v></v></c></row><row r="90"><c r="B90"><v>0</v></c></row>`
	all, input := items(t, zipped(t, bookParts(tab{name: "Data", rows: gaps})), batchfile.Options{})
	require.Equal(t, []string{"1|2", "2|0"}, prompts(all))
	require.Equal(t, []string{"hidden and filtered rows are run like the others (rows: 1)"}, input.Notices)
}

func TestTheChoiceOfASheet(t *testing.T) {
	t.Parallel()
	notes := tab{name: "Notes", rows: sheetData("Fill in the next sheet")}
	old := tab{name: "Old", state: "hidden", rows: sheetData("input", "old")}
	march := tab{name: "March", rows: sheetData("input", "march")}
	april := tab{name: "April", rows: sheetData("input", "april")}

	all, input := items(t, zipped(t, bookParts(old, notes, march)), batchfile.Options{})
	require.Equal(t, []string{"1|march"}, prompts(all))
	require.Equal(t, []string{`reading the sheet "March", since ["Notes"] lack its columns`}, input.Notices)

	several := zipped(t, bookParts(old, march, april))
	for name, want := range map[string]string{"april": "1|april", "Old": "1|old"} {
		all, _ = items(t, several, batchfile.Options{Sheet: name})
		require.Equal(t, []string{want}, prompts(all))
	}
	for _, c := range []struct{ file, sheet, want string }{
		{several, "", `the sheets ["March" "April"] all have the columns`},
		{several, "May", `there is no sheet "May", only ["Old" "March" "April"]`},
		{zipped(t, bookParts(old, tab{name: "Empty"})), "", `hidden sheets ["Old"]`},
		{"input\na\n", "March", "not a workbook"},
	} {
		mistakes := refusal(t, c.file, batchfile.Options{Sheet: c.sheet})
		require.ErrorContains(t, mistakes, c.want)
		require.Equal(t, batchfile.SettingSheet, mistakes.Listed[0].Setting)
	}
}

func TestWhatIsWrongWithAWorkbookIsNamed(t *testing.T) {
	t.Parallel()
	good := oneSheet(t, "", "input", "a")
	locked, err := excelize.Encrypt([]byte(good), &excelize.Options{Password: "secret"})
	require.NoError(t, err)
	cut := bookParts(tab{name: "Data", rows: sheetData("input", "a", "b")})
	cut["xl/worksheets/sheet1.xml"], _, _ = strings.Cut(cut["xl/worksheets/sheet1.xml"], "<t>b")
	swollen := bookParts(tab{name: "Data"})
	swollen["xl/styles.xml"] = strings.Repeat(" ", 17<<20)

	for want, file := range map[string]string{
		`sheet "Data", row 3: the cell A3 shows the error #REF!`: oneSheet(t, "", "input", "a",
			`<c t="e"><v>#REF!</v></c>`),
		`sheet "Data", row 3: the custom_id "x" is already on row 2`: oneSheet(t, "", "input|custom_id", "a|x", "b|x"),
		`sheet "Data", row 1: there is no column "input"`:            oneSheet(t, "", "text", "a"),

		"a text that is not there":   oneSheet(t, "", "input", `<c t="s"><v>4</v></c>`),
		"a row is larger than 8 MiB": oneSheet(t, "", "input", strings.Repeat("x", 9<<20)),
		"unzip to more than 16 MiB":  zipped(t, swollen),
		"the workbook is damaged: ":  zipped(t, cut),
		"cut short":                  good[:len(good)/2],
		"password":                   string(locked),
		"(.xls)":                     "\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
		"(.xlsb)":                    zipped(t, map[string]string{"xl/workbook.bin": ""}),
		"(.ods)":                     zipped(t, map[string]string{"mimetype": "", "content.xml": ""}),
		"(.numbers)":                 zipped(t, map[string]string{"Index/Document.iwa": ""}),
		"not an Excel workbook":      zipped(t, map[string]string{"rows.csv": "input\na\n"}),
	} {
		require.ErrorContains(t, refusal(t, file, batchfile.Options{Name: "a.xlsx"}), want)
	}
	all, _ := items(t, "input,n\na,1\n", batchfile.Options{Name: "a.xlsx"})
	require.Equal(t, []string{"1|a"}, prompts(all))
}
