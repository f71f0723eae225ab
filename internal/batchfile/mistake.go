package batchfile

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
)

// maxListed is how many mistakes of rows are reported one by one.
const maxListed = 10

// Setting is one of the [Options], as a mistake refers to it. Messages never say how it is set, because a command
// has a flag for it and a page has a field.
type Setting string

// The settings that a mistake can refer to.
const (
	SettingTemplate Setting = "template"
	SettingSheet    Setting = "sheet"
	SettingEncoding Setting = "encoding"
	SettingFolder   Setting = "folder"
	SettingLimit    Setting = "limit"
)

// Mistake is something wrong with a file.
type Mistake struct { //nolint:errname // the manual's word for it
	Sheet   string // empty unless the file is a workbook
	Line    int    // a line, or a row of the sheet; 0 if the mistake is not in one place
	Message string
	Setting Setting // the one that may mend it, if any

	isOfRow bool     // the other rows can be read all the same
	columns []string // if a column is missing: those that there are, as in [Input]
}

// mistakef returns a mistake of one row.
func mistakef(line int, format string, args ...any) *Mistake {
	return &Mistake{Line: line, Message: fmt.Sprintf(format, args...), isOfRow: true}
}

func (m *Mistake) about(setting Setting) *Mistake {
	m.Setting = setting
	return m
}

// Error returns the place and the message.
func (m *Mistake) Error() string {
	switch {
	case m.Sheet != "" && m.Line > 0:
		return fmt.Sprintf("sheet %q, row %d: %s", m.Sheet, m.Line, m.Message)
	case m.Sheet != "":
		return fmt.Sprintf("sheet %q: %s", m.Sheet, m.Message)
	case m.Line > 0:
		return fmt.Sprintf("line %d: %s", m.Line, m.Message)
	}
	return m.Message
}

// asMistake returns the mistake that an error is, or else a mistake of the whole file with the error's text.
func asMistake(err error) *Mistake {
	if mistake, ok := errors.AsType[*Mistake](err); ok {
		return mistake
	}
	return &Mistake{Message: err.Error()}
}

// isSystemFault reports whether an error comes from the system, as with a full disk, and so says nothing of the file.
func isSystemFault(err error) bool {
	_, ok := errors.AsType[syscall.Errno](err)
	return ok
}

// sheetFailure turns an error in reading a sheet into a mistake of that sheet, unless it is a fault of the system.
func sheetFailure(sheet string, err error, setting Setting) error {
	if isSystemFault(err) {
		return err
	}
	return &Mistake{Sheet: sheet, Message: err.Error(), Setting: setting}
}

// Mistakes are all that is wrong with a file.
type Mistakes struct { //nolint:errname // as Mistake
	Name      string     // the file's
	Listed    []*Mistake // those of the first few rows that have any, and then that of the whole file
	Unlisted  int64      // how many more rows have one
	Skippable bool       // with SkipInvalid, the other rows would run

	// These are as in [Input], as far as the file could be read. Better options can be chosen from them.
	Sheets, Columns []string
}

// Error returns a line for each mistake.
func (m *Mistakes) Error() string { return m.Text(nil) }

// Text returns a line for each mistake. hints say how each setting is set, and follow the mistakes that refer to it.
func (m *Mistakes) Text(hints map[Setting]string) string {
	var lines []string
	unit := "lines"
	for _, mistake := range m.Listed {
		lines = append(lines, m.Name+": "+mistake.Text(hints))
		if mistake.Sheet != "" {
			unit = "rows"
		}
	}
	if m.Unlisted > 0 {
		lines = append(lines, fmt.Sprintf("%s: %d more %s have mistakes", m.Name, m.Unlisted, unit))
	}
	return strings.Join(lines, "\n")
}

// Text is [Mistakes.Text] for one mistake.
func (m *Mistake) Text(hints map[Setting]string) string {
	if hint := hints[m.Setting]; hint != "" {
		return fmt.Sprintf("%s (%s)", m.Error(), hint)
	}
	return m.Error()
}

// Count returns the number of mistakes, listed or not.
func (m *Mistakes) Count() int64 { return int64(len(m.Listed)) + m.Unlisted }

func (m *Mistakes) add(mistake *Mistake) {
	if len(m.Listed) == maxListed {
		m.Unlisted++
		return
	}
	m.Listed = append(m.Listed, mistake)
}
