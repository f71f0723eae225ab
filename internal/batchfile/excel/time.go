package excel

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// This file shows dates, times and durations. excelize has the names of months and days in every language, and
// writes the dates. But it drops fractions of a second, and counts a duration from 1900 even in a workbook of 1904.

const (
	secondsPerDay = 24 * 60 * 60
	// endOfTime is the number of the day after 31 December 9999.
	endOfTime = 2_958_466
	// fractionMark keeps the place of a second's fraction. It is a character for private use.
	fractionMark = "\ue000"
)

var (
	elapsedSymbol  = regexp.MustCompile(`(?i)^\[(h+|m+|s+)\]$`)
	calendarSymbol = regexp.MustCompile(`(?i)^(y|d+|m{3,})$`)
)

// showsTime reports whether a section for dates or durations can show a number of days. A time can be negative, as
// in a timesheet, and a date cannot.
func (s section) showsTime(days float64) bool {
	return math.Abs(days) < endOfTime && (days >= 0 || s.kind == durationSection || !s.has(calendarSymbol.MatchString))
}

// showTime shows a number of days that is not negative.
func (f *formatter) showTime(s section, days float64) (shown string, err error) {
	perSecond := int64(math.Pow10(s.places))
	ticks := int64(math.Round(days * secondsPerDay * float64(perSecond)))
	if s.kind == durationSection {
		shown = s.showDuration(ticks / perSecond)
	} else {
		shown, err = f.showDate(s, ticks/perSecond)
	}
	if s.places > 0 {
		shown = strings.ReplaceAll(shown, fractionMark, fmt.Sprintf(".%0*d", s.places, ticks%perSecond))
	}
	return shown, err
}

func (f *formatter) showDate(s section, seconds int64) (string, error) {
	// With more digits, excelize would round a number that it cannot show, and that could not be told from a result.
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(float64(seconds)/secondsPerDay, 'e', excelDigits-1, 64), 64)
	days := strconv.FormatFloat(rounded, 'f', -1, 64)
	shown, err := f.apply(s.code, days)
	if shown == days && strings.ContainsAny(s.code, "ydYD") { // excelize does not know the format
		return f.apply(isoDate+" "+isoTime, days)
	}
	return shown, err
}

// timeUnits have, for the letter of each unit, its seconds and how many of it make the next.
var timeUnits = map[string]struct{ seconds, count int64 }{
	"s": {1, 60}, "m": {60, 60}, "h": {60 * 60, 24}, "d": {secondsPerDay, endOfTime},
}

func (s section) showDuration(seconds int64) string {
	var shown strings.Builder
	for _, t := range s.tokens {
		letters := strings.ToLower(strings.Trim(t.text, "[]"))
		unit, isUnit := timeUnits[letters[:min(1, len(letters))]]
		switch {
		case t.isLiteral || !isUnit:
			shown.WriteString(t.text)
		case strings.HasPrefix(t.text, "["):
			fmt.Fprintf(&shown, "%0*d", len(letters), seconds/unit.seconds)
		default:
			fmt.Fprintf(&shown, "%0*d", len(letters), seconds/unit.seconds%unit.count)
		}
	}
	return shown.String()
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
