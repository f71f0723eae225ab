package batchfile

import (
	"encoding/csv"
	"regexp"
	"strings"
	"unicode"
)

// writeCSV writes the header and the spooled rows.
func (t *table) writeCSV(header []string) error {
	if t.format == CSVWithBOM {
		if _, err := t.out.WriteRune('\ufeff'); err != nil {
			return err
		}
	}
	out := csv.NewWriter(t.out)
	record := make([]string, len(header))
	for i, name := range header {
		record[i] = TextCell(name)
	}
	if err := out.Write(record); err != nil {
		return err
	}
	err := t.eachRow(header, func(cells []cell) error {
		for i, c := range cells {
			record[i] = escapeFormulas(c.text, i > 0)
		}
		return out.Write(record)
	})
	if err != nil {
		return err
	}
	out.Flush()
	return out.Error()
}

var number = regexp.MustCompile(`^[-+]?[0-9]+([.,][0-9]+)?([eE][-+]?[0-9]+)?$`)

// TextCell returns a text as a CSV cell that no spreadsheet takes for a formula.
func TextCell(text string) string { return escapeFormulas(text, false) }

// escapeFormulas puts an apostrophe before whatever a spreadsheet could take for a formula.
//
// A spreadsheet that splits at semicolons or tabs does not see the quotes around our cells. For it, a cell also
// begins after each semicolon, tab and line break within the text, so those places are escaped too.
//
// With keepNumber, a number such as -1 is left as it is. That is not safe in the first column, where such a
// spreadsheet reads the number together with the columns that follow.
func escapeFormulas(text string, keepNumber bool) string {
	if keepNumber && number.MatchString(text) {
		return text
	}
	var safe strings.Builder
	for text != "" {
		end := strings.IndexAny(text, ";\t\r\n") + 1
		if end == 0 {
			end = len(text)
		}
		visible := strings.TrimLeftFunc(text[:end], func(c rune) bool {
			return c == '"' || unicode.IsSpace(c) || !unicode.IsGraphic(c)
		})
		if strings.IndexAny(visible, "=+-@＝＋－＠") == 0 {
			safe.WriteByte('\'')
		}
		safe.WriteString(text[:end])
		text = text[end:]
	}
	return safe.String()
}
