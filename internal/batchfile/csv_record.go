package batchfile

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"
)

// recordReader splits CSV text into records. A quote is special only at the start of a cell, so 27" is a cell as it
// stands, and a cell that does start with a quote must be closed properly. encoding/csv cannot do both: it either
// refuses the first, or, with LazyQuotes, lets an unclosed quote take in the rows below.
type recordReader struct {
	lines     *lineReader
	text      *bufio.Reader
	separator string
	line      int // the number of the latest line that was read
}

// record is the cells of a line, or of several if a quoted cell contains line ends.
type record struct {
	line      int // the first
	cells     []string
	bareQuote bool // a cell holds a quote, and is not in quotes
}

func newRecordReader(lines *lineReader, separator rune) *recordReader {
	return &recordReader{lines: lines, text: bufio.NewReader(lines), separator: string(separator)}
}

// readLine returns the next line without its end.
func (r *recordReader) readLine() (string, error) {
	text, err := r.text.ReadString('\n')
	r.line++
	if text != "" && errors.Is(err, io.EOF) {
		err = nil // the last line has no line end
	}
	return strings.TrimSuffix(strings.TrimSuffix(text, "\n"), "\r"), err
}

// trimSpace drops the white space at the start of a text, but never a separator.
func (r *recordReader) trimSpace(text string) string {
	return strings.TrimLeftFunc(text, func(c rune) bool { return unicode.IsSpace(c) && string(c) != r.separator })
}

// read returns the next record, or io.EOF. With an error, the record has the cells before the faulty one.
func (r *recordReader) read() (record, error) {
	r.lines.taken = 0
	rest, err := r.readLine()
	found := record{line: r.line}
	if errors.Is(err, errRowTooLong) {
		return found, fmt.Errorf("line %d: %w", found.line, err)
	}
	if err != nil {
		return found, err
	}
	for more := true; more; {
		if r.separator != "\t" {
			rest = r.trimSpace(rest)
		}
		var text string
		if strings.HasPrefix(rest, `"`) {
			text, rest, err = r.readQuoted(rest[1:], found.line)
			if err != nil {
				return found, err
			}
			rest, more = strings.CutPrefix(rest, r.separator)
		} else {
			text, rest, more = strings.Cut(rest, r.separator)
			found.bareQuote = found.bareQuote || strings.Contains(text, `"`)
			if r.separator == string(noSeparator) {
				text = strings.TrimSpace(text)
			}
		}
		found.cells = append(found.cells, text)
	}
	return found, nil
}

// readQuoted reads a cell from after its opening quote, in the record that starts on firstLine. rest is what
// follows the cell on its last line: nothing, or a separator and more.
func (r *recordReader) readQuoted(start string, firstLine int) (text, rest string, err error) {
	var quoted strings.Builder
	rest = start
	for {
		before, after, hasQuote := strings.Cut(rest, `"`)
		quoted.WriteString(before)
		switch {
		case !hasQuote:
			quoted.WriteByte('\n')
			rest, err = r.readLine()
		case strings.HasPrefix(after, `"`):
			quoted.WriteByte('"')
			rest = after[1:]
		default:
			rest = r.trimSpace(after)
			if rest != "" && !strings.HasPrefix(rest, r.separator) {
				return "", "", badQuote(firstLine, r.line)
			}
			return quoted.String(), rest, nil
		}
		switch {
		case errors.Is(err, io.EOF):
			return "", "", badQuote(firstLine, r.line-1)
		case errors.Is(err, errRowTooLong):
			return "", "", fmt.Errorf("line %d: %w; is a quote left open?", firstLine, err)
		case err != nil:
			return "", "", err
		}
	}
}

// badQuote returns the mistake of a record whose quotes do not pair up. If the record has taken in further lines,
// nobody can tell which of them were rows, so it is a mistake of the whole file.
func badQuote(firstLine, lastLine int) error {
	mistake := mistakef(firstLine, "a quote is left open, or one within a cell is not doubled")
	mistake.isOfRow = firstLine == lastLine
	return mistake
}
