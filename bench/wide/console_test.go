//go:build linux

package wide

import (
	"context"
	"flag"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/base/sleep"
	"github.com/runnel-dev/runnel/internal/model/scripted"
)

var tokenGap = flag.Duration("token-gap", 5*time.Millisecond, "the time between tokens that stream to the console")

// runEnd is the last step on the page of a run that has succeeded.
const runEnd = ".step.end.succeeded"

// listInConsole is the console's part of BenchmarkStored.
func listInConsole(b *testing.B, r *rig) {
	const row, pageSize = "tbody tr", 50
	// This case starts from a blank tab, so it includes loading the console's own files.
	b.Run("load", func(b *testing.B) {
		t := newTab(b, r)
		timeViews(b, 10, func() view {
			t.do(b, step{URL: "about:blank"})
			v := t.do(b, step{URL: t.console + "runs", Until: row, Read: row})
			require.Len(b, v.Texts, pageSize)
			return view{Wall: v.Wall} // The CPU counters restart with each page, so they are left out.
		})
	})
	list := func(name, query, until string, rows int) {
		b.Run(name, func(b *testing.B) {
			t := newTab(b, r)
			timeViews(b, 10, func() view {
				v := t.open(b, "runs?"+query, until, row)
				require.Len(b, v.Texts, rows)
				return v
			})
		})
	}
	list("all", "", row, pageSize)
	list("none", "agent=a3&label=half%3D0", ".empty:not([hidden])", 0)
}

// endedRun returns the route of a new run of the support task.
func (r *rig) endedRun(b *testing.B) string {
	id, err := r.stream(b.Context(), task("agent"), supportAnswer)
	require.NoError(b, err)
	return "runs/" + id
}

// BenchmarkConsoleSteps opens a long run that has ended.
func BenchmarkConsoleSteps(b *testing.B) {
	pair(b, size(20, 3), size(200, 6), func(b *testing.B, steps int) {
		r := serveSteps(b, steps)
		route := r.endedRun(b)
		t := newTab(b, r)
		timeViews(b, 10, func() view {
			v := t.open(b, route, runEnd, ".result > pre")
			require.Len(b, v.Texts, steps-1)
			return v
		})
	})
}

// BenchmarkConsoleResult opens a run with a large result, in KB, which shows its start. Then it saves the whole.
func BenchmarkConsoleResult(b *testing.B) {
	pair(b, 100, 1000, func(b *testing.B, kb int) {
		r := serveResult(b, kb)
		route := r.endedRun(b)
		b.Run("open", func(b *testing.B) {
			t := newTab(b, r)
			timeViews(b, 10, func() view {
				v := t.open(b, route, runEnd, ".result > pre")
				require.Len(b, v.Texts, 2)
				require.Contains(b, v.Texts[1], orderHistory(1000))
				b.ReportMetric(float64(len(v.Texts[1])), "shown-B")
				return v
			})
		})
		b.Run("save", func(b *testing.B) {
			t := newTab(b, r)
			t.open(b, route, runEnd, "")
			// There are few repeats, because Chromium drops a page's downloads after ten in quick succession.
			timeViews(b, 5, func() view {
				v := t.do(b, step{Save: ".tool ~ .tool button"})
				require.GreaterOrEqual(b, v.Saved, kb*1000)
				return v
			})
		})
	})
}

// BenchmarkConsoleAnswer follows a long answer live, from its first token to the run's end. The model
// sets the wall time, so the figure to watch is busy-µs/token.
func BenchmarkConsoleAnswer(b *testing.B) {
	shape := func(name string, tokensPerLine int) {
		b.Run(name, func(b *testing.B) {
			pair(b, size(410, 10), size(4096, 100), func(b *testing.B, tokens int) {
				chunks := words(tokens)
				for i := tokensPerLine - 1; i < tokens-1; i += tokensPerLine {
					chunks[i] += "\n"
				}
				followAnswer(b, chunks)
			})
		})
	}
	shape("paragraphs", 80)
	shape("unbroken", 4096)
}

func followAnswer(b *testing.B, chunks []string) {
	const text = ".turn .text"
	watched, release := context.WithCancel(b.Context())
	defer release()
	r := newModel(b, func(ctx context.Context, _ scripted.Conversation) scripted.Reply {
		reply := scripted.Say(chunks...)
		var began time.Time
		reply.After = func(i int) {
			if i == 0 {
				<-watched.Done()
				began = time.Now()
			}
			// The pace of the tokens is part of the workload.
			_ = sleep.For(ctx, time.Until(began.Add(*tokenGap*time.Duration(i+1))))
		}
		return reply
	}).serve(b, "openai-chat", overStreamableHTTP(b, newDesk()))
	t := newTab(b, r)
	run, err := r.CreateRun(b.Context(), task("agent"))
	require.NoError(b, err)
	t.open(b, "runs/"+run.GetId(), text, "")

	release()
	v := t.do(b, step{Until: runEnd, Read: text})
	require.Equal(b, []string{strings.Join(chunks, "")}, v.Texts)
	reportViews(b, v)
	b.ReportMetric(1000*v.Busy/float64(len(chunks)), "busy-µs/token")
	b.ReportMetric(v.Wall-ms(*tokenGap)*float64(len(chunks)), "behind-ms")
}
