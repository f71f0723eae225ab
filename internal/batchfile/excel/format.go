package excel

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/xuri/excelize/v2"
)

const (
	// excelDigits is how many digits of a number Excel keeps. Any beyond them are noise from binary fractions.
	excelDigits = 15
	// maxCode is the size of the longest format that is applied. Excel allows 255 characters.
	maxCode = 1 << 10
)

// formatter turns the stored values of a workbook's cells into what they show.
type formatter struct {
	formats  []numberFormat // by style
	date1904 bool

	// excelize formats only cells, so a value is put into the one cell of this workbook and read back.
	scratch *excelize.File
	styles  map[string]int // those of scratch, by their format's code
}

func newFormatter(book *excelize.File) (*formatter, error) {
	properties, err := book.GetWorkbookProps()
	if err != nil {
		return nil, damaged(err)
	}
	f := &formatter{scratch: excelize.NewFile(), styles: map[string]int{}}
	f.date1904 = properties.Date1904 != nil && *properties.Date1904
	codes := map[int]string{}
	if book.Styles.NumFmts != nil {
		for _, format := range book.Styles.NumFmts.NumFmt {
			if len(format.FormatCode) <= maxCode {
				codes[format.NumFmtID] = format.FormatCode
			}
		}
	}
	if book.Styles.CellXfs != nil {
		parsed := map[int]numberFormat{}
		for _, style := range book.Styles.CellXfs.Xf {
			id := *cmp.Or(style.NumFmtID, new(0))
			if _, ok := parsed[id]; !ok {
				parsed[id] = formatOf(id, codes[id])
			}
			f.formats = append(f.formats, parsed[id])
		}
	}
	return f, f.scratch.SetWorkbookProps(&excelize.WorkbookPropsOptions{Date1904: &f.date1904})
}

func (f *formatter) formatOfStyle(style int) numberFormat {
	if style < 0 || style >= len(f.formats) {
		return numberFormat{}
	}
	return f.formats[style]
}

// plainNumber matches a number as General shows it. A longer whole number is an ID, which many programs would round.
var plainNumber = regexp.MustCompile(`^-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?(E-[0-9]+)?$`)

// isPlainNumber reports whether a cell is a number without a format, given what it shows.
func (f *formatter) isPlainNumber(shown, cellType string, style int) bool {
	return cmp.Or(cellType, "n") == "n" && f.formatOfStyle(style).isGeneral() && plainNumber.MatchString(shown)
}

// show returns what a cell shows, given its stored value and the type and style that the sheet gives it.
func (f *formatter) show(value, cellType string, style int) (string, error) {
	format := f.formatOfStyle(style)
	switch {
	case value == "" || cellType == "e":
		return value, nil
	case cellType == "b":
		truth, err := strconv.ParseBool(value)
		return strings.ToUpper(strconv.FormatBool(truth)), err
	case cellType == "d":
		return f.showISODate(value, format)
	case cellType == "str": // excelize unescapes only the other kinds of text
		return format.showText(unescape(value)), nil
	case cellType == "s" || cellType == "inlineStr":
		return format.showText(value), nil
	}
	return f.showNumber(strings.TrimSpace(value), format)
}

var escape = regexp.MustCompile(`_x[0-9A-Fa-f]{4}_`)

// unescape restores the characters that a workbook writes as _x000D_ and the like.
func unescape(text string) string {
	return escape.ReplaceAllStringFunc(text, func(escaped string) string {
		code, _ := strconv.ParseUint(escaped[2:6], 16, 16) // it is four hex digits
		return string(rune(code))
	})
}

func (f *formatter) showNumber(value string, format numberFormat) (string, error) {
	number, err := strconv.ParseFloat(value, 64)
	if err != nil || math.IsInf(number, 0) || math.IsNaN(number) {
		return value, nil // some programs store text without saying so
	}
	if format.isDateOrTime {
		format = dateOrTimeFormat(number)
	}
	part, sign := format.sectionFor(number)
	digits := generalDigits(strings.TrimPrefix(value, "-"), math.Abs(number))
	var shown string
	switch part.kind {
	case literalSection:
		return strings.TrimSpace(part.showLiterals("")), nil
	case generalSection:
		shown = part.showLiterals(digits)
	case digitSection:
		shown = part.showDigits(digits)
	case dateSection, durationSection:
		if !part.showsTime(number) { // Excel shows only #### for it
			return strconv.FormatFloat(number, 'f', -1, 64), nil
		}
		shown, err = f.showTime(part, math.Abs(number))
	default:
		shown, err = f.apply(part.code, digits)
		shown = strings.Join(strings.Fields(shown), " ")
		if strings.HasPrefix(part.code, "#") { // excelize writes three quarters as 0 3/4
			shown = strings.TrimPrefix(shown, "0 ")
		}
	}
	shown = strings.TrimSpace(shown)
	if part.kind != generalSection && !strings.ContainsAny(shown, "123456789") {
		sign = "" // it was rounded to zero
	}
	return sign + shown, err
}

// generalDigits writes a number that is not negative in full, where Excel's General format would cut it to the
// column's width. A whole number keeps all the digits that are stored, since it may be an ID.
func generalDigits(stored string, number float64) string {
	if strings.Trim(stored, "0123456789") == "" {
		return cmp.Or(strings.TrimLeft(stored, "0"), "0")
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(number, 'e', excelDigits-1, 64), 64)
	if rounded >= 1e21 || rounded > 0 && rounded < 1e-9 {
		return strconv.FormatFloat(rounded, 'E', -1, 64)
	}
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

// apply has excelize show a number in a format of one section.
func (f *formatter) apply(code, digits string) (string, error) {
	const sheet, cell = "Sheet1", "A1"
	style, known := f.styles[code]
	if !known {
		var err error
		style, err = f.scratch.NewStyle(&excelize.Style{CustomNumFmt: &code})
		if err != nil {
			return "", fmt.Errorf("the number format %.40q: %w", code, err)
		}
		f.styles[code] = style
	}
	err := cmp.Or(f.scratch.SetCellDefault(sheet, cell, digits), f.scratch.SetCellStyle(sheet, cell, cell, style))
	if err != nil {
		return "", err
	}
	return f.scratch.GetCellValue(sheet, cell)
}
