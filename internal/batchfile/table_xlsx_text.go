package batchfile

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/xuri/excelize/v2"
)

// This file gets any text into a sheet unchanged.
//
// A workbook spells a character that XML forbids as _x0001_, and the underscore of a text that looks like such an
// escape as _x005F_. excelize writes U+FFFD for the former, misses some of the latter, and would escape our own
// escapes again. So it is given escapes with a stand-in for their underscores, and workbookArchive puts those back.

// standIn is a byte that excelize passes on as it is. Where a text has it, it is escaped itself.
const standIn = '\x7f'

var escapeStart = regexp.MustCompile(`^_x[0-9A-Fa-f]{4}`)

func isForbidden(c rune) bool {
	return c < ' ' && c != '\t' && c != '\n' && c != '\r' || c == standIn || c == '\ufffe' || c == '\uffff'
}

// looksEscaped reports whether a reader would find an escape at the start of a text, once the text is written.
func looksEscaped(text string) bool {
	if !escapeStart.MatchString(text) {
		return false
	}
	next, _ := utf8.DecodeRuneInString(text[len("_x0000"):])
	return next == '_' || isForbidden(next)
}

// sheetTexts escapes a text, and divides it among as many cells as it needs, which is at least one.
func sheetTexts(text string) (texts []string) {
	if len(text) <= excelize.TotalCellChars && !strings.Contains(text, "_x") &&
		!strings.ContainsFunc(text, isForbidden) {
		return []string{text}
	}
	var part strings.Builder
	length := 0 // of part, in the UTF-16 units that Excel counts
	for i, c := range text {
		written := string(c)
		units := utf16.RuneLen(c)
		if isForbidden(c) || c == '_' && looksEscaped(text[i:]) {
			written = fmt.Sprintf("%cx%04X%c", standIn, c, standIn)
			units = len(written)
		}
		if length+units > excelize.TotalCellChars {
			texts = append(texts, part.String())
			part.Reset()
			length = 0
		}
		part.WriteString(written)
		length += units
	}
	return append(texts, part.String())
}

// workbookArchive is a workbook's ZIP archive, all of whose parts are XML.
type workbookArchive struct{ *zip.Writer }

func (a workbookArchive) Create(name string) (io.Writer, error) {
	part, err := a.Writer.Create(name)
	return &workbookPart{out: part}, err
}

type workbookPart struct {
	out  io.Writer
	size int64
}

func (p *workbookPart) Write(data []byte) (int, error) {
	p.size += int64(len(data))
	if p.size >= math.MaxUint32 { // a larger part needs its header changed, and that has been sent
		return 0, errors.New("the results are over 4 GiB, too large for a workbook; write CSV or JSON Lines")
	}
	return p.out.Write(bytes.ReplaceAll(data, []byte{standIn}, []byte("_")))
}
