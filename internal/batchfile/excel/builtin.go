package excel

import (
	"math"
	"slices"
)

// This file has the formats that a workbook refers to only by their ID. Those that depend on the reader's region
// become ISO dates and times, which mean the same everywhere.

const (
	isoDate = "yyyy-mm-dd"
	isoTime = "hh:mm:ss"
)

// formatOf returns the format with an ID, given the code that the workbook has for it, if any.
func formatOf(id int, code string) numberFormat {
	switch {
	case code != "":
		return parseFormat(code)
	case slices.Contains([]int{34, 35, 52, 53, 55, 56}, id):
		format := dateAndTime
		format.isDateOrTime = true
		return format
	case id == 32 || id == 33 || id == 75 || id == 76:
		return timeOnly
	case id == 14, id >= 27 && id <= 36, id >= 50 && id <= 58, id >= 71 && id <= 74, id == 81:
		return dateOnly
	}
	return parseFormat(builtInCodes[id])
}

var (
	dateOnly    = parseFormat(isoDate)
	timeOnly    = parseFormat(isoTime)
	dateAndTime = parseFormat(isoDate + " " + isoTime)
)

// dateOrTimeFormat returns the format that shows all that a number of days has. A workbook does not say in which
// language it was saved, so only the value tells whether some formats mean a date or a time.
func dateOrTimeFormat(days float64) numberFormat {
	switch {
	case days < 1:
		return timeOnly
	case days == math.Trunc(days):
		return dateOnly
	}
	return dateAndTime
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
	59: "0", 60: "0.00", 61: "#,##0", 62: "#,##0.00", 67: "0%", 68: "0.00%", 69: "# ?/?", 70: "# ??/??",
	77: isoDate + " hh:mm", 78: "mm:ss", 79: "[h]:mm:ss", 80: "mm:ss.0",
}
