package excel

import (
	"context"
	"encoding/xml"
	"fmt"
	"slices"

	"github.com/xuri/excelize/v2"
)

// rowXML is what a sheet's XML says of a row, besides its texts.
type rowXML struct {
	Number int       `xml:"r,attr"`
	Hidden bool      `xml:"hidden,attr"`
	Cells  []cellXML `xml:"c"`
}

type cellXML struct {
	Name    string    `xml:"r,attr"`
	Type    string    `xml:"t,attr"`
	Style   int       `xml:"s,attr"`
	Formula *struct{} `xml:"f"`
	Value   *string   `xml:"v"`
}

// isUncalculated reports whether a cell is a formula whose result was not saved. Programs that write workbooks
// cannot calculate, so they leave the result out, or put 0 and ask for the workbook to be calculated when it is opened.
func (c cellXML) isUncalculated(stale bool) bool {
	switch {
	case c.Formula == nil || c.Type == "inlineStr":
		return false
	case c.Value == nil:
		return true
	case c.Type == "str":
		return false
	}
	return *c.Value == "" || stale && *c.Value == "0" && (c.Type == "" || c.Type == "n")
}

// sheetScan is one reading of a sheet.
type sheetScan struct {
	book   *Book
	texts  *excelize.Rows
	number int // that of the row that texts is at
	merges []area
}

// scan passes each row of a sheet that is not blank to visit, and returns the sheet's merged areas.
func (b *Book) scan(ctx context.Context, name string, visit func(Row) error) ([]area, error) {
	tab := b.Tabs[slices.IndexFunc(b.Tabs, func(tab Tab) bool { return tab.Name == name })]
	texts, err := b.file.Rows(tab.alias)
	if err != nil {
		return nil, damaged(err)
	}
	defer texts.Close()
	s := &sheetScan{book: b, texts: texts}
	err = b.archive.eachElement(ctx, tab.part, func(decoder *xml.Decoder, start xml.StartElement) error {
		switch start.Name.Local {
		case "row":
			r, err := s.readRow(decoder, start)
			if err != nil || r.isBlank() {
				return err
			}
			return visit(r)
		case "mergeCell":
			return s.readMerge(decoder, start)
		case "worksheet", "sheetData", "mergeCells":
			return nil
		}
		return explainXML(decoder.Skip()) // some of these also contain elements called "row"
	})
	return s.merges, err
}

func (s *sheetScan) readRow(decoder *xml.Decoder, start xml.StartElement) (Row, error) {
	described := rowXML{Number: s.number + 1}
	if err := decoder.DecodeElement(&described, &start); err != nil {
		return Row{}, explainXML(err)
	}
	if described.Number <= s.number || described.Number > excelize.TotalRows {
		return Row{}, damaged(fmt.Errorf("row %d follows row %d", described.Number, s.number))
	}
	r := Row{Number: described.Number, Hidden: described.Hidden}
	var err error
	r.Texts, err = s.textsOf(described.Number)
	if err != nil {
		return Row{}, err
	}
	column := 0 // counting from 1
	for _, c := range described.Cells {
		previous := column
		column++
		if c.Name != "" {
			column, _, err = excelize.CellNameToCoordinates(c.Name)
		}
		if err != nil || column <= previous {
			return Row{}, damaged(fmt.Errorf("the cells of row %d are out of order", r.Number))
		}
		if c.Type == "s" && !s.book.archive.hasSharedString(c.Value) {
			return Row{}, damaged(fmt.Errorf("row %d refers to a text that is not there", r.Number))
		}
		if err := s.show(&r, column-1, c); err != nil {
			return Row{}, damaged(fmt.Errorf("row %d: %w", r.Number, err))
		}
	}
	return r, nil
}

// textsOf moves on to a row, and returns its values as they are stored.
func (s *sheetScan) textsOf(number int) (texts []string, err error) {
	for s.number < number { // excelize also stops at the rows that the sheet leaves out
		s.number++
		if !s.texts.Next() {
			return nil, damaged(fmt.Errorf("row %d cannot be read", s.number))
		}
		texts, err = s.texts.Columns(excelize.Options{RawCellValue: true})
		if err != nil {
			return nil, damaged(err)
		}
	}
	size := 0
	for _, text := range texts {
		size += len(text)
	}
	if size > maxElement {
		return nil, errTooLarge
	}
	return texts, nil
}

// show replaces the stored value at an index of a row with what the cell shows.
func (s *sheetScan) show(r *Row, index int, c cellXML) (err error) {
	if index >= len(r.Texts) {
		return nil
	}
	uncalculated := c.isUncalculated(s.book.archive.stale)
	if uncalculated || c.Type == "e" {
		name, err := excelize.CoordinatesToCellName(index+1, r.Number)
		if err != nil {
			return err
		}
		r.Faults = append(r.Faults, Fault{Column: index, Cell: name, Uncalculated: uncalculated})
	}
	if uncalculated {
		r.Texts[index] = ""
		return nil
	}
	r.Texts[index], err = s.book.formats.show(r.Texts[index], c.Type, c.Style)
	if s.book.formats.isPlainNumber(r.Texts[index], c.Type, c.Style) {
		r.Numbers = append(r.Numbers, index)
	}
	return err
}

func (s *sheetScan) readMerge(decoder *xml.Decoder, start xml.StartElement) error {
	var merge struct {
		Cells string `xml:"ref,attr"`
	}
	if err := decoder.DecodeElement(&merge, &start); err != nil {
		return explainXML(err)
	}
	if len(s.merges) == maxMerges {
		return fmt.Errorf("there are more than %d merged areas", maxMerges)
	}
	merged, err := parseArea(merge.Cells)
	if err != nil {
		return damaged(err)
	}
	s.merges = append(s.merges, merged)
	return nil
}
