//go:build linux

package wide

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"hash/crc32"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"github.com/xuri/excelize/v2"

	"github.com/runnel-dev/runnel/internal/model/scripted"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
)

// BenchmarkBatchFiles puts large files through the batch commands. For each command it gives the time, the client's
// CPU time and peak memory, and the peak memory of the server and its Redis since they started.
func BenchmarkBatchFiles(b *testing.B) {
	b.Run("workbooks", benchmarkWorkbooks)
	b.Run("attachments", benchmarkAttachments)
}

// benchmarkWorkbooks runs a workbook with two prompts, and compares the batches. One answer in ten differs.
func benchmarkWorkbooks(b *testing.B) {
	rows := size(100_000, 50)
	r := serveWithoutTools(b, func(_ context.Context, c scripted.Conversation) scripted.Reply {
		verb, rest, _ := strings.Cut(c.Input(), " ")
		total, _, _ := strings.Cut(rest, ":")
		if verb == "Guess" && strings.HasSuffix(total, "0.25") {
			total = "0"
		}
		return scripted.Say(`{"total":` + strings.NewReplacer("$", "", ",", "").Replace(total) + `}`)
	})
	writeInvoices(b, filepath.Join(r.project.Dir, "invoices.xlsx"), rows)
	submit := func(name, verb string) string {
		result := r.timeCommand(b, name, "batch", "submit", "invoices.xlsx", "--agent", "agent",
			"--template", verb+" {{total}}: {{text}}", "--out", name+".xlsx")
		return regexp.MustCompile(`batch_\w+`).FindString(result.Stderr)
	}
	first := submit("submit", "Read")
	second := submit("resubmit", "Guess")
	r.timeCommand(b, "results", "batch", "results", first, "--out", "results.xlsx")
	summary := r.timeCommand(b, "compare", "batch", "compare", first, second,
		"--expected", "total", "--out", "differences.xlsx", "--json").Stdout

	require.Equal(b, fmt.Sprintf("[%d,%d,%d]", rows/10, rows, rows-rows/10),
		gjson.Get(summary, "[different,a.accuracy.correct,b.accuracy.correct]").Raw)
	for name, want := range map[string]int{"submit.xlsx": rows, "results.xlsx": rows, "differences.xlsx": rows / 10} {
		book, err := excelize.OpenFile(filepath.Join(r.project.Dir, name))
		require.NoError(b, err)
		written, err := book.GetRows("Results")
		require.NoError(b, err)
		require.NoError(b, book.Close())
		require.Equal(b, want+1, len(written), name)
	}
}

// writeInvoices saves a workbook of distinct texts, dates and amounts. Its texts are in the shared table, as Excel
// saves them, which costs a reader the most.
func writeInvoices(b *testing.B, path string, rows int) {
	const sheet, dateFormat, moneyFormat = "Sheet1", 14, 7
	book := excelize.NewFile()
	defer book.Close()
	for column, format := range map[string]int{"C": dateFormat, "D": moneyFormat} {
		style, err := book.NewStyle(&excelize.Style{NumFmt: format})
		require.NoError(b, err)
		require.NoError(b, book.SetColStyle(sheet, column, style))
	}
	require.NoError(b, book.SetSheetRow(sheet, "A1", &[]any{"custom_id", "text", "date", "total", "quantity"}))
	for i := range rows {
		text := rand.Text() + strings.Repeat(" Two desks were delivered, and one was returned.", 4)
		cells := []any{fmt.Sprint("INV-", i), text, 45000 + i%1000, float64(i) + 0.25, i % 7}
		require.NoError(b, book.SetSheetRow(sheet, fmt.Sprint("A", i+2), &cells))
	}
	require.NoError(b, book.SaveAs(path))
}

// benchmarkAttachments sends a file of 1 MB with each row. The files are random, so none compresses or repeats.
func benchmarkAttachments(b *testing.B) {
	files := size(2000, 5)
	checksum := func(data []byte) string { return fmt.Sprint(crc32.ChecksumIEEE(data)) }
	r := serveWithoutTools(b, func(_ context.Context, c scripted.Conversation) scripted.Reply {
		if len(c.Last().Media) != 1 {
			return refuse("there are %d files", len(c.Last().Media))
		}
		return scripted.Say(checksum(c.Last().Media[0].Data))
	})
	list := bytes.NewBufferString("file,checksum\n")
	data := make([]byte, 1_000_000)
	for i := range files {
		rand.Read(data)
		copy(data, "%PDF-1.7\n")
		name := fmt.Sprintf("scans/%d.pdf", i)
		r.project.Write(name, string(data))
		fmt.Fprintf(list, "%s,%s\n", name, checksum(data))
	}
	r.project.Write("scans.csv", list.String())

	results := r.timeCommand(b, "submit", "batch", "submit", "scans.csv", "--agent", "agent",
		"--attach-column", "file", "--template", "Extract the total.").Stdout
	require.Equal(b, files, strings.Count(results, "\n"))
	for result := range strings.Lines(results) {
		require.Equal(b, gjson.Get(result, "checksum").Str, gjson.Get(result, "output").Str, result)
	}
}

func serveWithoutTools(b *testing.B, script scripted.Script) *rig {
	return serve(b, fmt.Sprintf(`providers:
  local: {type: openai-chat, base_url: %q, api_key: not-needed}
agents:
  agent: {model: local/scripted}
`, newModel(b, script).url))
}

// timeCommand runs a client command, which must succeed, and reports its figures under a name.
func (r *rig) timeCommand(b *testing.B, name string, args ...string) e2etest.Result {
	cmd := r.front.Client().Command(args...)
	start := time.Now()
	process := e2etest.Launch(b, cmd)
	clientPeak := awaitPeak(b, process)
	b.ReportMetric(time.Since(start).Seconds(), name+"-s")
	result := process.Wait()
	result.OK()

	_, serverPeak := memory(b, r.front)
	b.ReportMetric((cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds(), name+"-client-cpu-s")
	b.ReportMetric(clientPeak, name+"-client-MiB")
	b.ReportMetric(serverPeak, name+"-server-MiB")
	b.ReportMetric(info(b, r.stores...)["used_memory_peak"]/mib, name+"-redis-MiB")
	return result
}

// awaitPeak waits for a process to end, and returns its peak in resident MiB. It polls, because the figure that the
// kernel gives for an ended child also counts the memory of the parent that started it.
func awaitPeak(b *testing.B, process *e2etest.Process) (peak float64) {
	watched, err := procfs.NewProc(process.Pid())
	require.NoError(b, err)
	poll := time.Tick(20 * time.Millisecond)
	deadline := time.After(patience)
	for {
		if status, err := watched.NewStatus(); err == nil { // it fails once the process has ended
			peak = max(peak, float64(status.VmHWM)/mib)
		}
		select {
		case <-process.Exited():
			return peak
		case <-deadline:
			b.Fatalf("the command has not ended:\n%s", process.Stderr)
		case <-poll:
		}
	}
}
