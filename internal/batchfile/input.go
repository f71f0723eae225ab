// Package batchfile reads a batch's items from JSON Lines, CSV or an Excel workbook, and writes its results.
//
// A file is read as a stream, so it takes little memory whatever its size. It is read twice: by [Check] before
// anything is spent, and then by [Input.Items] to upload it. Cells stay as they are shown, and JSON values
// keep their bytes.
package batchfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/base/content"
)

// The server's limits, checked here so that a mistake is reported with its line.
const (
	maxItems       = 1_000_000
	maxText        = 1 << 20
	maxID          = 256
	maxValues      = 512 << 10
	maxAttachments = 16
	maxItemSize    = 16<<20 - 64 // a message's limit, less room for what surrounds an item in it
)

const (
	maxRow     = 8 << 20 // escapes can make a row several times the size of its text
	maxColumns = 1000
	headSize   = 64 << 10 // the header must be within it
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

// File is the content of a batch's file. An *os.File and a multipart.File are both one.
type File interface {
	io.ReaderAt
	io.Seeker
}

// Options say how rows become items.
type Options struct {
	Name        string    // the file's name, for its format and for messages
	Template    *Template // nil takes the column "input"
	Variables   []string  // the columns that are also a chain's variables
	Limit       int64     // use only so many rows; 0 is all
	Sheet       string    // a workbook's sheet; "" takes the only one that fits
	Encoding    string    // of text without a byte-order mark, such as "windows-1252"; "" is UTF-8
	SkipInvalid bool      // a row with a mistake becomes an item that fails, and does not stop the others
	MaxBytes    int64     // what the items may come to together; 0 is no limit

	AttachColumns []string // the columns that hold paths of files for the model
	Folder        *os.Root // where those paths start, and which they cannot leave; required with AttachColumns
}

// Validate returns an error if the options are wrong for any file.
func (o Options) Validate() error {
	if _, err := content.FindCharset(o.Encoding); err != nil {
		message := fmt.Sprintf("the encoding %.40q is not known", o.Encoding)
		return &Mistake{Message: message, Setting: SettingEncoding}
	}
	switch {
	case o.Template != nil && len(o.Template.columns) == 0 && len(o.AttachColumns) == 0:
		return errors.New("the template names no column, so every prompt would be the same; write one as {{name}}")
	case len(o.AttachColumns) > maxAttachments:
		return fmt.Errorf("a row can have at most %d attachments", maxAttachments)
	}
	return nil
}

// prompted returns the columns that the prompt is made of.
func (o Options) prompted() []string {
	if o.Template == nil {
		return []string{inputKey}
	}
	return o.Template.columns
}

// needed returns the columns that every row must have. A row with attachments can do without "input".
func (o Options) needed() []string {
	if o.Template == nil && len(o.AttachColumns) > 0 {
		return slices.Concat(o.Variables, o.AttachColumns)
	}
	return slices.Concat(o.prompted(), o.Variables, o.AttachColumns)
}

// used returns the columns that decide what is run. The others are only passed on to the results.
func (o Options) used() []string {
	return slices.Concat(o.prompted(), o.Variables, o.AttachColumns, []string{"custom_id"})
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
