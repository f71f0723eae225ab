package excel

import (
	"bufio"
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"io"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/xuri/excelize/v2"
)

// Row is a row of a sheet.
type Row struct {
	Number     int      // counting from 1
	Texts      []string // what its cells show, from column A on
	Numbers    []int    // the indexes of the texts that are numbers without a format; each is valid JSON
	Faults     []Fault
	Hidden     bool // by hand or by a filter
	MergedFrom int  // the number of the highest row above that shares a merged cell with it, or 0
}

// Fault is a cell that has no proper value. Its text is the error that it shows, such as #N/A, or else blank.
type Fault struct {
	Column       int    // an index of Texts
	Cell         string // such as "B7"
	Uncalculated bool   // it is a formula whose result was not saved
}

// width returns the number of columns up to the last that has content.
func (r Row) width() int {
	n := len(r.Texts)
	for n > 0 && strings.TrimSpace(r.Texts[n-1]) == "" {
		n--
	}
	for _, fault := range r.Faults {
		n = max(n, fault.Column+1)
	}
	return n
}

func (r Row) isBlank() bool { return r.width() == 0 }

// Sheet is a sheet that has been read. Its rows are kept in a temporary file, since a sheet's merged cells are known
// only at its end, and since unzipping and parsing it is too slow to do twice.
type Sheet struct {
	Name string

	rows    *os.File
	merges  []area // by their top row
	lastUse []int  // for each column, the number of the last row with content in it
}

// Read reads a whole sheet, which must be closed.
func (b *Book) Read(ctx context.Context, name string) (*Sheet, error) {
	file, err := os.CreateTemp(b.folder, "rows-") // it loses its name when the book is closed
	if err != nil {
		return nil, err
	}
	s := &Sheet{Name: name, rows: file}
	buffered := bufio.NewWriterSize(file, 64<<10)
	encoder := gob.NewEncoder(buffered)
	written := 0
	s.merges, err = b.scan(ctx, name, func(r Row) error {
		width := r.width()
		r.Texts = r.Texts[:width]
		s.lastUse = append(s.lastUse, make([]int, max(0, width-len(s.lastUse)))...)
		for _, fault := range r.Faults {
			s.lastUse[fault.Column] = r.Number
		}
		for i, text := range r.Texts {
			if strings.TrimSpace(text) != "" {
				s.lastUse[i] = r.Number
			}
			written += len(text) + 1
		}
		if written > maxUnzipped { // many cells can refer to one long text
			return errTooLargeUnzipped
		}
		return encoder.Encode(r)
	})
	if err := cmp.Or(err, buffered.Flush()); err != nil {
		s.Close()
		return nil, err
	}
	slices.SortFunc(s.merges, func(a, b area) int { return cmp.Compare(a.top, b.top) })
	return s, nil
}

// Close frees the sheet's temporary file.
func (s *Sheet) Close() {
	_ = s.rows.Close() // nothing in it is wanted any more
}

// ColumnsUsedFrom returns the indexes of the columns that have content in the given row or below it.
func (s *Sheet) ColumnsUsedFrom(number int) (columns []int) {
	for i, last := range s.lastUse {
		if last >= number {
			columns = append(columns, i)
		}
	}
	return columns
}

// Cursor is a reading of a sheet's rows.
type Cursor struct {
	decoder *gob.Decoder
	below   []area // the merged areas that have not been reached
	open    []mergedCell
}

// Rows starts a reading at the top of the sheet.
func (s *Sheet) Rows() *Cursor {
	rows := bufio.NewReaderSize(io.NewSectionReader(s.rows, 0, math.MaxInt64), 64<<10)
	return &Cursor{decoder: gob.NewDecoder(rows), below: s.merges}
}

// Next returns the next row that shows something of its own, or io.EOF. A merged cell's text is in its first column,
// in each of its rows.
func (c *Cursor) Next() (Row, error) {
	for {
		var r Row
		if err := c.decoder.Decode(&r); err != nil {
			return r, err
		}
		c.reach(r)
		for _, merged := range c.open {
			merged.cover(&r)
		}
		if r.isBlank() {
			continue
		}
		for _, merged := range c.open {
			merged.repeatIn(&r)
		}
		return r, nil
	}
}

// Take returns the next count rows, or as many as are left.
func (c *Cursor) Take(count int) (rows []Row, err error) {
	for range count {
		r, err := c.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		rows = append(rows, r)
	}
	return rows, nil
}

// reach makes open the merged cells that a row is part of.
func (c *Cursor) reach(r Row) {
	c.open = slices.DeleteFunc(c.open, func(merged mergedCell) bool { return int(merged.bottom) < r.Number })
	for len(c.below) > 0 && int(c.below[0].top) <= r.Number {
		merged := mergedCell{area: c.below[0]}
		c.below = c.below[1:]
		if int(merged.top) == r.Number && int(merged.left) < len(r.Texts) {
			merged.text = r.Texts[merged.left]
			merged.isNumber = slices.Contains(r.Numbers, int(merged.left))
			merged.faults = slices.DeleteFunc(slices.Clone(r.Faults), func(f Fault) bool {
				return f.Column != int(merged.left)
			})
		}
		if len(c.open) < excelize.MaxColumns && int(merged.bottom) >= r.Number { // more could only overlap
			c.open = append(c.open, merged)
		}
	}
}
