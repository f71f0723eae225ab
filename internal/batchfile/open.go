package batchfile

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/runnel-dev/runnel/internal/base/content"
	"github.com/runnel-dev/runnel/internal/batchfile/excel"
)

// rows is one reading of a file in any format.
type rows interface {
	// next returns io.EOF after the last row. After a *Mistake for which isOfRow holds, reading can go on, and the
	// row has as many of its cells as could be read.
	next() (row, error)
	// notices returns what the user should know about the rows that have been read.
	notices() []string
}

// open finds out by its content whether a file is a workbook, and if so picks its sheet.
func (in *Input) open(ctx context.Context) (err error) {
	in.size, err = in.file.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	if excel.IsContainer(in.file) {
		in.sheet, err = in.openSheet(ctx)
		return err
	}
	if in.opts.Sheet != "" {
		return &Mistake{Message: "this is not a workbook, so it has no sheets", Setting: SettingSheet}
	}
	return nil
}

// rows starts a reading of the file.
func (in *Input) rows() (rows, error) {
	if in.sheet != nil {
		return newSheetRows(in.sheet, in.opts)
	}
	return openText(io.NewSectionReader(in.file, 0, math.MaxInt64), in.opts)
}

// openText finds out a text file's format.
func openText(file io.Reader, opts Options) (rows, error) {
	declared, err := content.FindCharset(opts.Encoding)
	if err != nil {
		return nil, err
	}
	raw := bufio.NewReader(file)
	var decoded charset
	if declared != encoding.Nop && !startsWithBOM(raw) {
		decoded = charset(opts.Encoding)
	}
	// A byte-order mark is dropped, and the encoding that it announces wins.
	text := bufio.NewReaderSize(transform.NewReader(raw, unicode.BOMOverride(declared.NewDecoder())), headSize)
	head, err := text.Peek(headSize)
	if errors.Is(err, unicode.ErrMissingBOM) {
		message := "there is no byte-order mark, so the encoding must be utf-16le or utf-16be"
		return nil, &Mistake{Message: message, Setting: SettingEncoding}
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if err := checkStart(head); err != nil {
		return nil, err
	}

	lines := &lineReader{source: text}
	lineEnd := bytes.IndexAny(head, "\r\n")
	if lineEnd >= 0 && head[lineEnd] == '\r' && lineEnd+1 < len(head) && head[lineEnd+1] != '\n' {
		lines.bareCR = true
		head = bytes.ReplaceAll(head, []byte("\r"), []byte("\n"))
	}
	format := FormatOf(opts.Name)
	if format == JSONL || format != CSV && bytes.HasPrefix(bytes.TrimSpace(head), []byte("{")) {
		return newJSONRows(lines, decoded, opts), nil
	}
	return newCSVRows(lines, head, decoded, opts)
}

func startsWithBOM(file *bufio.Reader) bool {
	start, _ := file.Peek(3) // an error comes again when the file is read
	return slices.ContainsFunc([]string{"\xef\xbb\xbf", "\xff\xfe", "\xfe\xff"}, func(mark string) bool {
		return strings.HasPrefix(string(start), mark)
	})
}

// checkStart refuses what is often given in place of rows.
func checkStart(head []byte) error {
	start := bytes.TrimSpace(head)
	startsWith := func(prefix string) bool {
		return bytes.EqualFold(start[:min(len(start), len(prefix))], []byte(prefix))
	}
	switch {
	case len(start) == 0 && len(head) < headSize:
		return errors.New("the file is empty")
	case startsWith("```"):
		return errors.New("the file starts with a Markdown code fence (```); remove it and the closing one")
	case startsWith("[") && bytes.HasPrefix(bytes.TrimSpace(start[1:]), []byte("{")):
		return errors.New("this is one JSON array; put one object on each line, as `jq -c '.[]'` does")
	case startsWith("<?xml") || startsWith("<html") || startsWith("<!doctype html") || startsWith("<table"):
		return errors.New("this is HTML or XML, whatever its name says; open it in a spreadsheet and save it as .xlsx")
	}
	return nil
}

// charset is the name of the encoding that a text was decoded from. It is empty for UTF-8.
type charset string

// check returns a mistake if the bytes of a text were not valid in the encoding.
func (c charset) check(line int, text string) error {
	switch {
	case c == "" && !utf8.ValidString(text):
		return notUTF8(line)
	case c != "" && strings.ContainsRune(text, utf8.RuneError): // which a decoder writes in place of bad bytes
		return mistakef(line, "this is not %s text; name the file's real encoding", c).about(SettingEncoding)
	}
	return nil
}

func notUTF8(line int) error {
	return mistakef(line, `this is not UTF-8 text; save the file as UTF-8 ("CSV UTF-8" in a spreadsheet), `+
		"or name its encoding").about(SettingEncoding)
}

var errRowTooLong = fmt.Errorf("a row is larger than %d MiB", maxRow>>20)

// lineReader bounds what one row may take, so that an unclosed quote cannot load the whole file.
type lineReader struct {
	source io.Reader
	bareCR bool // lines end in a CR alone, as old Macs wrote them, which Read turns into LF
	taken  int  // the bytes read for the current row; the reader of rows resets it
}

func (l *lineReader) Read(p []byte) (int, error) {
	if l.taken > maxRow {
		return 0, errRowTooLong
	}
	n, err := l.source.Read(p)
	l.taken += n
	if l.bareCR {
		copy(p, bytes.ReplaceAll(p[:n], []byte("\r"), []byte("\n")))
	}
	return n, err
}
