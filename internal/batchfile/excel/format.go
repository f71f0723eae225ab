package excel

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/xuri/excelize/v2"
)

const (
	isoDate = "yyyy-mm-dd"
	isoTime = "hh:mm:ss"
	// excelDigits is how many digits of a number Excel keeps. Any beyond them are noise from binary fractions.
	excelDigits = 15
	// maxCode is the size of the longest format that is applied. Excel allows 255 characters.
	maxCode = 1 << 10
)

// builtInCode returns the code of a format that a workbook refers to only by its ID, or "" for General. The formats
// that depend on the reader's region become ISO dates, which mean the same everywhere.
func builtInCode(id int) string {
	switch {
	case id == 32 || id == 33 || id == 34 || id == 35 || id == 75 || id == 76:
		return isoTime
	case id == 14, id >= 27 && id <= 36, id >= 50 && id <= 58, id >= 71 && id <= 74, id == 81:
		return isoDate
	}
	return builtInCodes[id]
}

var builtInCodes = map[int]string{
	1: "0", 2: "0.00", 3: "#,##0", 4: "#,##0.00",
	5: `"$"#,##0;("$"#,##0)`, 6: `"$"#,##0;("$"#,##0)`, 7: `"$"#,##0.00;("$"#,##0.00)`, 8: `"$"#,##0.00;("$"#,##0.00)`,
	9: "0%", 10: "0.00%", 11: "0.00E+00", 12: "# ?/?", 13: "# ??/??",
	15: "d-mmm-yy", 16: "d-mmm", 17: "mmm-yy", 18: "h:mm AM/PM", 19: "h:mm:ss AM/PM", 20: "h:mm", 21: "h:mm:ss",
	22: isoDate + " hh:mm",
	37: "#,##0;(#,##0)", 38: "#,##0;(#,##0)", 39: "#,##0.00;(#,##0.00)", 40: "#,##0.00;(#,##0.00)",
	41: `#,##0;(#,##0);"-"`, 42: `"$"#,##0;"$"(#,##0);"$-"`,
	43: `#,##0.00;(#,##0.00);"-"`, 44: `"$"#,##0.00;"$"(#,##0.00);"$-"`,
	45: "mm:ss", 46: "[h]:mm:ss", 47: "mm:ss.0", 48: "##0.0E+0",
}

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
				parsed[id] = parseFormat(cmp.Or(codes[id], builtInCode(id)))
			}
			f.formats = append(f.formats, parsed[id])
		}
	}
	return f, f.scratch.SetWorkbookProps(&excelize.WorkbookPropsOptions{Date1904: &f.date1904})
}

// show returns what a cell shows, given its stored value and the type and style that the sheet gives it.
func (f *formatter) show(value, cellType string, style int) (string, error) {
	var format numberFormat
	if style >= 0 && style < len(f.formats) {
		format = f.formats[style]
	}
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

// showISODate shows a date that is stored as text, as in a "Strict Open XML" workbook.
func (f *formatter) showISODate(value string, format numberFormat) (string, error) {
	epoch := time.Date(1899, 12, 30, 0, 0, 0, 0, time.UTC)
	if f.date1904 {
		epoch = time.Date(1904, 1, 1, 0, 0, 0, 0, time.UTC)
	}
	full := strings.TrimSuffix(value, "Z")
	switch {
	case !strings.Contains(full, ":"):
		full += "T00:00:00"
	case !strings.Contains(full, "-"):
		full = epoch.Format(time.DateOnly) + "T" + strings.TrimPrefix(full, "T")
	}
	moment, err := time.Parse("2006-01-02T15:04:05", full)
	if err != nil || moment.Before(epoch) || len(format.sections) == 0 {
		return value, nil // it is readable as it is
	}
	days := float64(moment.UnixMilli()-epoch.UnixMilli()) / float64(24*time.Hour/time.Millisecond)
	return f.showNumber(strconv.FormatFloat(days, 'f', -1, 64), format)
}

func (f *formatter) showNumber(value string, format numberFormat) (string, error) {
	number, err := strconv.ParseFloat(value, 64)
	if err != nil || math.IsInf(number, 0) || math.IsNaN(number) {
		return value, nil // some programs store text without saying so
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
	case dateSection:
		if number < 0 { // Excel shows only #### for it
			return "-" + digits, nil
		}
		shown, err = f.apply(part.code, digits)
		if shown == digits && strings.ContainsAny(part.code, "ydYD") { // excelize does not know the format
			shown, err = f.apply(isoDate+" "+isoTime, digits)
		}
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
