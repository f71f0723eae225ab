package batchfile

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// jsonRows reads the rows of a JSON Lines file.
type jsonRows struct {
	lines   *lineReader
	text    *bufio.Reader
	line    int
	charset charset
	used    []string
}

func newJSONRows(lines *lineReader, decoded charset, opts Options) *jsonRows {
	return &jsonRows{lines: lines, text: bufio.NewReader(lines), charset: decoded, used: opts.used()}
}

func (j *jsonRows) notices() []string { return nil }

// skipLine passes over the rest of a line without keeping it.
func (j *jsonRows) skipLine() error {
	for {
		j.lines.taken = 0
		_, err := j.text.ReadSlice('\n')
		if errors.Is(err, io.EOF) {
			return nil
		}
		if !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
	}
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
		if errors.Is(err, errRowTooLong) {
			return row{line: j.line}, cmp.Or(j.skipLine(), error(mistakef(j.line, "%v", err)))
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return row{}, fmt.Errorf("line %d: %w", j.line, err)
		}
		data = bytes.TrimSpace(line)
	}
	r := row{line: j.line}
	object := string(data)
	if err := j.charset.check(r.line, object); err != nil {
		return r, err
	}
	switch {
	case data[0] != '{':
		return r, mistakef(r.line, "expected a whole JSON object on each line, not %.40q", data)
	case !json.Valid(data):
		return r, mistakef(r.line, "this is not one whole JSON object: %v", json.Unmarshal(data, new(json.RawMessage)))
	}
	r.cells = members(object)
	for i, member := range r.cells {
		column := newCell(member.name)
		r.cells[i].name = column.name
		r.cells[i].key = column.key
	}
	return r, r.tellApart(j.used)
}
