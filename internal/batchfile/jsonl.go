package batchfile

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"
)

const notUTF8 = `this is not UTF-8 text; save the file as UTF-8 ("CSV UTF-8" in a spreadsheet)`

// jsonRows reads the rows of a JSON Lines file.
type jsonRows struct {
	lines *lineReader
	text  *bufio.Reader
	line  int
}

func newJSONRows(lines *lineReader) *jsonRows {
	return &jsonRows{lines: lines, text: bufio.NewReader(lines)}
}

func (j *jsonRows) next() (row, error) {
	var data []byte
	for len(data) == 0 {
		j.line++
		j.lines.taken = 0
		line, err := j.text.ReadBytes('\n')
		if errors.Is(err, io.EOF) && len(line) == 0 {
			return row{}, io.EOF
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return row{}, fmt.Errorf("line %d: %w", j.line, err)
		}
		data = bytes.TrimSpace(line)
	}
	r := row{line: j.line}
	switch {
	case !utf8.Valid(data):
		return r, problemf(r.line, notUTF8)
	case data[0] != '{':
		return r, problemf(r.line, "expected a whole JSON object on each line, not %.40q", data)
	case !json.Valid(data):
		return r, problemf(r.line, "this is not one whole JSON object: %v", json.Unmarshal(data, new(json.RawMessage)))
	}
	r.cells = members(string(data))
	for i, member := range r.cells {
		column := newCell(member.name)
		r.cells[i].name = column.name
		r.cells[i].key = column.key
	}
	return r, r.repeats()
}
