// Package batchfile reads a batch's items from JSON Lines or CSV, and writes its results in either.
//
// A file is read as a stream, so it takes little memory whatever its size. It is meant to be read twice: by [Check]
// before anything is spent, and then by [Read] to upload it.
// Cells stay text, and JSON values keep their bytes.
package batchfile

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/protobuf/proto"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// The server's limits, checked here so that a mistake is reported with its line.
const (
	maxItems  = 1_000_000
	maxText   = 1 << 20
	maxID     = 256
	maxValues = 512 << 10
)

const (
	maxRow      = 8 << 20 // escapes can make a row several times the size of its text
	maxColumns  = 1000
	maxProblems = 10
	headSize    = 64 << 10 // the header must be within it
)

// Format is a kind of file.
type Format string

// The formats.
const (
	JSONL Format = "jsonl"
	CSV   Format = "csv"
	XLSX  Format = "xlsx"
)

// FormatOf returns the format that a file's name promises, or "".
func FormatOf(name string) Format {
	switch strings.ToLower(filepath.Ext(name)) {
	case ".jsonl", ".ndjson", ".json":
		return JSONL
	case ".csv", ".tsv":
		return CSV
	case ".xlsx":
		return XLSX
	}
	return ""
}

// Options say how rows become items.
type Options struct {
	Name      string    // the file's name, for its format and for messages
	Template  *Template // nil takes the column "input"
	Variables []string  // the columns that are also a chain's variables
	Limit     int64     // use only so many rows; 0 is all
}

// Summary describes the items of a file.
type Summary struct {
	Count   int64
	Digest  string   // a hash of the items, which shows whether two readings gave the same ones
	Columns []string // all but custom_id, in order
	Skipped int      // the lines above a CSV file's header
}

// rows is a file in either format. next returns io.EOF after the last row, and a *problem for a
// row that it can go on after.
type rows interface {
	next() (row, error)
}

// problem is a mistake on one line.
type problem struct {
	line    int
	message string
}

func (p *problem) Error() string { return fmt.Sprintf("line %d: %s", p.line, p.message) }

func problemf(line int, format string, args ...any) error {
	return &problem{line, fmt.Sprintf(format, args...)}
}

// Check reads a whole file, also beyond the limit, and reports its mistakes with their lines.
func Check(file io.Reader, opts Options) (Summary, error) {
	var problems []error
	count := 0
	// The line of each custom_id, by a short hash of it, so that a million long IDs take little memory.
	idLines := map[[12]byte]int32{}
	summary, err := scan(file, opts, func(line int, item *runnelv1.BatchItem, err error) error {
		if err == nil {
			sum := sha256.Sum256([]byte(item.GetCustomId()))
			id := [12]byte(sum[:])
			if idLines[id] == 0 {
				idLines[id] = int32(line)
				return nil
			}
			err = problemf(line, "the custom_id %q is already on line %d", item.GetCustomId(), idLines[id])
		}
		count++
		if count <= maxProblems {
			problems = append(problems, fmt.Errorf("%s: %w", opts.Name, err))
		}
		return nil
	})
	if count > maxProblems {
		problems = append(problems, fmt.Errorf("%s: %d more lines have mistakes", opts.Name, count-maxProblems))
	}
	if err == nil && count == 0 && summary.Count == 0 {
		err = errors.New("there are no rows to run")
	}
	if err != nil {
		problems = append(problems, fmt.Errorf("%s: %w", opts.Name, err))
	}
	return summary, errors.Join(problems...)
}

// Read passes each item up to the limit to visit, and stops at the first error. Its digest equals
// that of [Check] unless the file has changed.
func Read(file io.Reader, opts Options, visit func(*runnelv1.BatchItem) error) (Summary, error) {
	var count int64
	enough := errors.New("the limit is reached")
	summary, err := scan(file, opts, func(_ int, item *runnelv1.BatchItem, err error) error {
		if err == nil {
			err = visit(item)
		}
		count++
		if err == nil && count == opts.Limit {
			return enough
		}
		return err
	})
	if errors.Is(err, enough) {
		err = nil
	}
	return summary, err
}

// scan calls visit with each row's item, or with its problem. The summary covers only the items within the limit.
func scan(
	file io.Reader, opts Options, visit func(line int, item *runnelv1.BatchItem, problem error) error,
) (summary Summary, err error) {
	source, skipped, err := open(file, opts)
	if err != nil {
		return summary, err
	}
	var columns names
	digest := sha256.New()
	defer func() {
		summary.Digest = hex.EncodeToString(digest.Sum(nil))
		summary.Columns = columns.list
		summary.Skipped = skipped
	}()
	for number := int64(1); ; number++ {
		r, err := source.next()
		var item *runnelv1.BatchItem
		if err == nil {
			item, err = r.item(number, opts)
		}
		_, recoverable := errors.AsType[*problem](err)
		switch {
		case errors.Is(err, io.EOF):
			return summary, nil
		case err != nil && !recoverable:
			return summary, err
		case number > maxItems && (opts.Limit == 0 || opts.Limit > maxItems):
			return summary, fmt.Errorf("there are more than %d rows; split the file", maxItems)
		case err == nil && number <= cmp.Or(opts.Limit, maxItems):
			summary.Count++
			data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(item) // it fails only on invalid UTF-8
			fmt.Fprintf(digest, "%d:%s", len(data), data)
			for _, c := range r.cells {
				if c.key != idKey {
					columns.add(c.name)
				}
			}
		}
		if err := visit(r.line, item, err); err != nil {
			return summary, err
		}
	}
}

// open finds out a file's encoding and format. skipped is the number of lines above a CSV file's header.
func open(file io.Reader, opts Options) (source rows, skipped int, err error) {
	// This drops a byte-order mark, and turns the UTF-16 that one announces into UTF-8.
	text := bufio.NewReaderSize(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), headSize)
	head, err := text.Peek(headSize)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, 0, err
	}
	start := bytes.TrimSpace(head)
	switch {
	case len(start) == 0 && len(head) < headSize:
		return nil, 0, errors.New("the file is empty")
	case bytes.HasPrefix(head, []byte("PK\x03\x04")):
		return nil, 0, errors.New(`this is a workbook or an archive; save it as "CSV UTF-8"`)
	case bytes.HasPrefix(start, []byte("```")):
		return nil, 0, errors.New("the file starts with a Markdown code fence (```); remove it and the closing one")
	case bytes.HasPrefix(start, []byte("[")) && bytes.HasPrefix(bytes.TrimSpace(start[1:]), []byte("{")):
		return nil, 0, errors.New("this is one JSON array; put one object on each line, as `jq -c '.[]'` does")
	}

	lines := &lineReader{source: text}
	lineEnd := bytes.IndexAny(head, "\r\n")
	if lineEnd >= 0 && head[lineEnd] == '\r' && lineEnd+1 < len(head) && head[lineEnd+1] != '\n' {
		lines.bareCR = true
		head = bytes.ReplaceAll(head, []byte("\r"), []byte("\n"))
	}
	format := FormatOf(opts.Name)
	if format == JSONL || format == "" && bytes.HasPrefix(start, []byte("{")) {
		return newJSONRows(lines), 0, nil
	}
	return newCSVRows(lines, head, opts.needed())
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

// names is a set of at most maxColumns names that keeps their order.
type names struct {
	list []string
	has  map[string]bool
}

// add adds a name if there is room, and reports whether the set now has it.
func (n *names) add(name string) bool {
	if n.has == nil {
		n.has = map[string]bool{}
	}
	if !n.has[name] && len(n.list) < maxColumns {
		n.has[name] = true
		n.list = append(n.list, name)
	}
	return n.has[name]
}
