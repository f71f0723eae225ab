package batchfile

import (
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/xuri/excelize/v2"
)

const (
	resultsSheet = "Results"
	// Widths are counted in characters.
	minColumnWidth = 8
	maxColumnWidth = 60
	// sizedColumns is how many columns get a width of their own. excelize goes through all earlier ones for each.
	sizedColumns = 200
	// Excel keeps exactDigits digits of a number, and by default shows an integer of more than plainDigits as 1E+11.
	exactDigits = 15
	plainDigits = 11
)

// sheetLayout is what must be known of all rows before the first is written to a sheet.
type sheetLayout struct {
	rows  int
	sizes map[string]columnSize
}

type columnSize struct {
	width     int // of the longest text, in characters
	continued int // how many more cells than one the longest text needs
}

func (l *sheetLayout) measure(cells []cell) error {
	l.rows++
	if l.rows >= excelize.TotalRows {
		return fmt.Errorf("a workbook has room for %d rows; write CSV or JSON Lines", excelize.TotalRows-1)
	}
	for _, c := range cells {
		size := l.sizes[c.name]
		size.width = max(size.width, utf8.RuneCountInString(c.text))
		size.continued = max(size.continued, len(sheetTexts(c.text))-1)
		l.sizes[c.name] = size
	}
	return nil
}

// sheetColumns returns the header with the columns in which long texts continue, and the width of each column.
func (t *table) sheetColumns(header []string) (titles []string, widths []int) {
	for _, name := range header {
		size := t.sheet.sizes[name]
		parts := []cell{{name: name}}
		for i := 1; i <= size.continued; i++ {
			parts = append(parts, cell{name: fmt.Sprintf("%s (part %d)", name, i+1)})
			t.names.claimNames(parts, []int{i})
		}
		if size.continued > 0 {
			t.notes = append(t.notes, fmt.Sprintf("A cell of a workbook holds %d characters, "+
				"so longer texts under %q continue under %q.", excelize.TotalCellChars, name, parts[1].name))
		}
		for _, part := range parts {
			titles = append(titles, part.name)
			width := max(size.width, utf8.RuneCountInString(part.name), minColumnWidth)
			widths = append(widths, min(width+2, maxColumnWidth))
		}
	}
	return titles, widths
}

// writeWorkbook writes the header and the spooled rows as a workbook of one sheet.
func (t *table) writeWorkbook(header []string) (err error) {
	book := excelize.NewFile()
	defer func() { err = errors.Join(err, book.Close()) }()
	sheet, err := newSheetWriter(book)
	if err != nil {
		return err
	}
	if err := sheet.writeHeader(t.sheetColumns(header)); err != nil {
		return err
	}
	var values []any
	err = t.eachRow(header, func(cells []cell) error {
		values = values[:0]
		for i, c := range cells {
			end := len(values) + 1 + t.sheet.sizes[header[i]].continued
			values = sheet.appendCell(values, c)
			values = append(values, make([]any, end-len(values))...)
		}
		return sheet.writeRow(values)
	})
	if err != nil {
		return err
	}
	if err := sheet.stream.Flush(); err != nil {
		return err
	}
	// excelize would build the archive in memory. This one goes straight out, and leaves excelize's buffer empty.
	book.SetZipWriter(func(io.Writer) excelize.ZipWriter { return workbookArchive{zip.NewWriter(t.out)} })
	return book.Write(io.Discard)
}

// sheetWriter writes a sheet's rows from top to bottom.
type sheetWriter struct {
	stream *excelize.StreamWriter
	rows   int
	// These are styles. The one for text keeps a cell from becoming a formula or a number when it is edited.
	title, text, integer int
}

func newSheetWriter(book *excelize.File) (*sheetWriter, error) {
	const integerFormat, textFormat = 1, 49 // built in: "0" and "@"

	bold := &excelize.Font{Bold: true, Family: "Calibri", Size: 11} // otherwise like the workbook's own
	title, titleErr := book.NewStyle(&excelize.Style{NumFmt: textFormat, Font: bold})
	text, textErr := book.NewStyle(&excelize.Style{NumFmt: textFormat})
	integer, integerErr := book.NewStyle(&excelize.Style{NumFmt: integerFormat})
	nameErr := book.SetSheetName(book.GetSheetName(0), resultsSheet)
	if err := errors.Join(titleErr, textErr, integerErr, nameErr); err != nil {
		return nil, err
	}
	stream, err := book.NewStreamWriter(resultsSheet)
	return &sheetWriter{stream: stream, title: title, text: text, integer: integer}, err
}

func (s *sheetWriter) writeHeader(titles []string, widths []int) error {
	if len(titles) > excelize.MaxColumns {
		return fmt.Errorf("the results need %d columns, and a workbook has room for %d; write CSV or JSON Lines",
			len(titles), excelize.MaxColumns)
	}
	// excelize lists each new column first, and Excel wants them from left to right.
	for i, width := range slices.Backward(widths[:min(len(widths), sizedColumns)]) {
		if err := s.stream.SetColWidth(i+1, i+1, float64(width)); err != nil {
			return err
		}
	}
	frozen := &excelize.Panes{Freeze: true, YSplit: 1, TopLeftCell: "A2", ActivePane: "bottomLeft"}
	if err := s.stream.SetPanes(frozen); err != nil {
		return err
	}
	values := make([]any, len(titles))
	for i, title := range titles {
		texts := sheetTexts(title)
		if len(texts) > 1 {
			return fmt.Errorf("the name of the column %.40q is too long for a workbook; write CSV or JSON Lines", title)
		}
		values[i] = excelize.Cell{StyleID: s.title, Value: texts[0]}
	}
	return s.writeRow(values)
}

func (s *sheetWriter) writeRow(values []any) error {
	s.rows++
	return s.stream.SetRow("A"+strconv.Itoa(s.rows), values)
}

// appendCell appends a JSON number as a number, if Excel can hold it exactly. All else becomes text, in as many
// cells as it takes.
func (s *sheetWriter) appendCell(values []any, c cell) []any {
	if c.text == "" {
		return values
	}
	d, isNumber := parseDecimal(c.json)
	if isNumber && len(d.digits) <= exactDigits && d.exponent <= exactDigits && d.exponent > -300 {
		value, _ := strconv.ParseFloat(c.json, 64) // it is a number, and in range
		if d.exponent > plainDigits && d.exponent >= len(d.digits) {
			return append(values, excelize.Cell{StyleID: s.integer, Value: value})
		}
		return append(values, value)
	}
	for _, text := range sheetTexts(c.text) {
		values = append(values, excelize.Cell{StyleID: s.text, Value: text})
	}
	return values
}
