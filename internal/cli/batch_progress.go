package cli

import (
	"fmt"
	"strings"
	"time"

	"golang.org/x/term"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const (
	barWidth    = 20
	logInterval = 10 * time.Second
	// rateSpan is about how far back the rate looks, so that it follows a provider that slows down.
	rateSpan = 30 * time.Second
)

// progressBar is a bar on a terminal, and otherwise a plain line now and then.
type progressBar struct {
	shown        time.Time
	older, newer progressMark
}

type progressMark struct {
	at   time.Time
	done int64
}

func newProgressBar() *progressBar { return &progressBar{shown: time.Now()} }

func (p *progressBar) show(done, total int64, details string) {
	now := progressMark{time.Now(), done}
	if p.older.at.IsZero() || done < p.newer.done {
		p.older, p.newer = now, now
	} else if now.at.Sub(p.newer.at) > rateSpan && done > p.newer.done {
		p.older, p.newer = p.newer, now
	}
	if !stderr.redraws && now.at.Sub(p.shown) < logInterval {
		return
	}
	p.shown = now.at
	line := fmt.Sprintf("%d/%d", done, total)
	if rate := float64(done-p.older.done) / now.at.Sub(p.older.at).Seconds(); rate > 0 {
		left := time.Duration(float64(total-done) / rate * float64(time.Second))
		line += fmt.Sprintf(", %.1f/s, %v left", rate, left.Round(time.Second))
	}
	line += ", " + details
	if !stderr.redraws {
		stderr.Printf("%s\n", line)
		return
	}
	// A line that wraps cannot be drawn over, and the figures matter more than the bar.
	columns, _, _ := term.GetSize(int(stderr.file.Fd())) // 0 if unknown
	if columns <= 1 {
		columns = 80
	}
	width := min(max(columns-len(line)-2, barWidth/4), barWidth)
	full := int(done * int64(width) / max(total, 1))
	clearProgress()
	stderr.Printf("%s", oneLine(strings.Repeat("█", full)+strings.Repeat("░", width-full)+" "+line, columns-1))
}

func clearProgress() {
	if stderr.redraws {
		stderr.Raw("\r\x1b[K")
	}
}

func spentTokens(batch *runnelv1.Batch) int64 {
	return batch.GetUsage().GetInputTokens() + batch.GetUsage().GetOutputTokens()
}

// batchSpending says what a batch has spent, and of how much.
func batchSpending(batch *runnelv1.Batch) string {
	budget, cost := batch.GetSpec().GetBudget(), batch.GetUsage().GetCostUsd()
	text := fmt.Sprint(spentTokens(batch))
	if budget.GetTokens() > 0 {
		text += fmt.Sprint(" of ", budget.GetTokens())
	}
	text += " tokens"
	if budget.GetCostUsd() > 0 {
		return fmt.Sprintf("$%.4f of $%g, %s", cost, budget.GetCostUsd(), text)
	} else if cost > 0 {
		return fmt.Sprintf("$%.4f, %s", cost, text)
	}
	return text
}

func batchDetails(batch *runnelv1.Batch) string {
	text := fmt.Sprintf("%d failed, ", batch.GetFailedCount())
	if n := batch.GetCancelledCount(); n > 0 {
		text += fmt.Sprintf("%d cancelled, ", n)
	}
	if n := batch.GetWaitingCount(); n > 0 {
		text += fmt.Sprintf("%d waiting, ", n)
	}
	if n := batch.GetDelayedCount(); n > 0 {
		text += fmt.Sprintf("%d delayed, ", n)
	}
	return text + batchSpending(batch)
}

// delayNotices says what a batch waits for: when that changes, and otherwise now and then.
type delayNotices struct {
	latest *runnelv1.Delay
	shown  time.Time
}

func (n *delayNotices) show(delay *runnelv1.Delay) {
	if delay == nil {
		return
	}
	same := delay.GetCause() == n.latest.GetCause() && delay.GetSubject() == n.latest.GetSubject()
	since := time.Since(n.shown)
	if same && (delay.GetMessage() == n.latest.GetMessage() || since < logInterval) || since < time.Second {
		return
	}
	n.latest, n.shown = delay, time.Now()
	clearProgress()
	notice("Items are %s. The batch goes on by itself.", delayText(delay))
}
