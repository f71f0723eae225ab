package terminal

import (
	"fmt"
	"strings"
	"time"
)

const (
	// LogInterval is how often progress is reported where a line cannot be drawn over, as in a log file.
	LogInterval = 10 * time.Second
	// rateSpan is about how far back the rate is measured, so that it follows a provider that slows down.
	rateSpan = 30 * time.Second

	barWidth     = 20
	defaultWidth = 80 // of a terminal that does not tell its size
)

// Progress shows how far some work has come: as a bar on a terminal, and otherwise as a line every [LogInterval].
type Progress struct {
	out   *Output
	shown time.Time
	// The rate is measured from older. Once newer is rateSpan old, it takes older's place.
	older, newer progressSample
}

type progressSample struct {
	at   time.Time
	done int64
}

// NewProgress returns a Progress that has shown nothing yet.
func (o *Output) NewProgress() *Progress { return &Progress{out: o, shown: time.Now()} }

// Show reports that done of total items are finished. The details follow the figures on the same line.
func (p *Progress) Show(done, total int64, details string) {
	now := progressSample{time.Now(), done}
	p.record(now)
	if !p.out.canRedraw && now.at.Sub(p.shown) < LogInterval {
		return
	}
	p.shown = now.at

	line := fmt.Sprintf("%d/%d", done, total)
	rate := float64(done-p.older.done) / now.at.Sub(p.older.at).Seconds()
	if rate > 0 {
		left := time.Duration(float64(total-done) / rate * float64(time.Second))
		line += fmt.Sprintf(", %.1f/s, %v left", rate, left.Round(time.Second))
	}
	line += ", " + details
	if p.out.canRedraw {
		p.drawBar(done, total, line)
	} else {
		p.out.Printf("%s\n", line)
	}
}

func (p *Progress) record(now progressSample) {
	switch {
	case p.older.at.IsZero() || now.done < p.newer.done:
		p.older = now
		p.newer = now
	case now.at.Sub(p.newer.at) > rateSpan && now.done > p.newer.done:
		p.older = p.newer
		p.newer = now
	}
}

// drawBar keeps to one row, because a line that wraps cannot be drawn over. The bar shrinks before the figures
// are cut.
func (p *Progress) drawBar(done, total int64, figures string) {
	columns, _ := p.out.size()
	if columns <= 1 {
		columns = defaultWidth
	}
	width := min(max(columns-len(figures)-2, barWidth/4), barWidth)
	full := int(done * int64(width) / max(total, 1))
	bar := strings.Repeat("█", full) + strings.Repeat("░", width-full)
	p.out.ClearProgress()
	p.out.Printf("%s", Shorten(bar+" "+figures, columns-1))
}

// ClearProgress erases a progress bar, so that other text can be printed in its place.
func (o *Output) ClearProgress() {
	if o.canRedraw {
		o.writeUnescaped("\r\x1b[K")
	}
}
