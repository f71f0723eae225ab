package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/batchfile"
	"github.com/runnel-dev/runnel/internal/cli/terminal"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	sdk "github.com/runnel-dev/runnel/sdk/go"
)

func (b batchCommands) results() *cobra.Command {
	cmd := oneBatchCommand("results", "Write a row for every item as it is now, in input order")
	cmd.Example = `  runnel batch results BATCH --out results.xlsx
  runnel batch results BATCH | jq -r 'select(.state == "failed") | .custom_id'`
	var patience time.Duration
	retryFlag(cmd, &patience)
	out := b.addResultsFlags(cmd)
	cmd.PersistentFlags().Bool("json", false, "print JSON, one object a line, as is the default")
	cmd.MarkFlagsMutuallyExclusive("json", "format")

	cmd.RunE = b.withClient(func(ctx context.Context, c *sdk.Client, args []string) error {
		if err := out.check(nil); err != nil {
			return err
		}
		batch, err := getBatch(ctx, c, args[0])
		if err != nil {
			return err
		}
		if left := batch.GetStoredCount() - endedItems(batch); left > 0 {
			b.notice("The batch is %s: %d of its items have not ended.", batchStateText(batch.GetState()), left)
		}
		link := b.newBatchLink(c, patience)
		link.Answered()
		return out.write(ctx, link, batch)
	})
	return cmd
}

// unwrittenExtensions are those of spreadsheet files in other formats than results have.
var unwrittenExtensions = []string{".tsv", ".xls", ".xlsb", ".xlsm", ".xltm", ".xltx", ".ods", ".numbers"}

// resultsFile is where a batch's results go: the file that --out names, or else standard output.
type resultsFile struct {
	inv    *invocation
	path   string
	format *string
}

func (inv *invocation) addResultsFlags(cmd *cobra.Command) *resultsFile {
	r := &resultsFile{inv: inv}
	cmd.Flags().StringVarP(&r.path, "out", "o", "", "write the results to this `file`, all at once")
	var formats []string
	for _, format := range batchfile.ResultFormats {
		formats = append(formats, string(format))
	}
	r.format = choiceFlag(cmd, "format", "", "the results' format, if --out does not say", formats...)
	return r
}

func (r *resultsFile) isStdout() bool { return r.path == "" || r.path == "-" }

func (r *resultsFile) chosenFormat() batchfile.Format {
	return cmp.Or(batchfile.Format(*r.format), batchfile.FormatOf(r.path), batchfile.JSONL)
}

// refuseTerminal returns an error if a workbook, which is not text, would be shown on a terminal.
func (r *resultsFile) refuseTerminal(isTerminal bool) error {
	if isTerminal && r.chosenFormat() == batchfile.XLSX {
		return usagef("a workbook cannot be shown on a terminal: add --out results.xlsx")
	}
	return nil
}

// asFlags returns the flags that send the results of another command to the same place.
func (r *resultsFile) asFlags() []string {
	var words []string
	if r.path != "" {
		words = append(words, "--out", shellWord(r.path))
	}
	if *r.format != "" {
		words = append(words, "--format", *r.format)
	}
	return words
}

// check finds out, before anything is spent, whether the results could be written.
// input is the batch's own file, which the results must not replace. It may be nil.
func (r *resultsFile) check(input *os.File) error {
	if r.isStdout() {
		return r.refuseTerminal(r.inv.stdout.IsTerminal())
	}
	extension := strings.ToLower(filepath.Ext(r.path))
	if *r.format == "" && slices.Contains(unwrittenExtensions, extension) {
		return usagef("--out cannot end in %s: name an .xlsx, .csv or .jsonl file", extension)
	}
	if existing, err := os.Stat(r.path); err == nil {
		stdin, _ := r.inv.process.Stdin.(*os.File) // input is only a copy of it
		switch {
		case isSameFile(input, existing), input != nil && isSameFile(stdin, existing):
			return usagef("--out names the input file")
		case existing.IsDir():
			return usagef("--out names a folder")
		case !existing.Mode().IsRegular():
			return nil // a pipe cannot be tried, because opening it would wait for its reader
		}
	}
	pending, err := r.createPending()
	if err != nil {
		return exitWith(exitUsage, err)
	}
	return pending.Cleanup()
}

// isSameFile reports whether an open file, which may be nil, is the regular file that info describes.
func isSameFile(file *os.File, info os.FileInfo) bool {
	opened, err := file.Stat() // it fails for nil
	return err == nil && info.Mode().IsRegular() && os.SameFile(opened, info)
}

// createPending returns a temporary file that replaces the named one only when it is complete.
func (r *resultsFile) createPending() (*renameio.PendingFile, error) {
	target, err := filepath.EvalSymlinks(r.path)
	if err != nil {
		target = r.path // it need not exist yet
	}
	file, err := renameio.NewPendingFile(target,
		renameio.WithTempDir(filepath.Dir(target)),
		renameio.WithPermissions(0o666),
		renameio.WithExistingPermissions())
	if err != nil {
		return nil, fmt.Errorf("cannot write %s: %w", r.path, cmp.Or(errors.Unwrap(err), err))
	}
	return file, nil
}

// fill has produce write the destination's content. A file is replaced only if that succeeds.
func (r *resultsFile) fill(produce func(io.Writer) error) error {
	if r.isStdout() {
		return produce(r.inv.stdout)
	}
	existing, err := os.Stat(r.path)
	if err == nil && !existing.Mode().IsRegular() {
		// A device or a pipe is written to, and never replaced.
		file, err := os.OpenFile(r.path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		err = r.refuseTerminal(terminal.Is(file))
		if err == nil {
			err = produce(file)
		}
		return errors.Join(err, file.Close())
	}
	pending, err := r.createPending()
	if err != nil {
		return err
	}
	err = produce(pending)
	if err == nil {
		err = pending.CloseAtomicallyReplace()
	}
	return errors.Join(err, pending.Cleanup())
}

// write downloads the batch's results to their destination.
func (r *resultsFile) write(ctx context.Context, link *sdk.Link, batch *runnelv1.Batch) error {
	results := func(visit func(*runnelv1.BatchResult) error) error {
		return resultsOf(ctx, link, batch)(func(result *runnelv1.BatchResult) error {
			if result.GetUnknownCallCount() > 0 && result.GetState() == runnelv1.RunState_RUN_STATE_SUCCEEDED {
				r.inv.notice("Item %s has a call with an unknown outcome: %s",
					terminal.OneLine(result.GetCustomId()), r.inv.commandLine("runs get", result.GetRunId()))
			}
			return visit(result)
		})
	}
	return r.fill(func(out io.Writer) error {
		notes, err := batchfile.WriteResults(out, r.chosenFormat(), batch.GetSpec(), results)
		for _, note := range notes {
			r.inv.notice("%s", note)
		}
		return err
	})
}

// resultsOf returns a batch's results, which are downloaded as they are visited.
func resultsOf(ctx context.Context, link *sdk.Link, batch *runnelv1.Batch) batchfile.Results {
	return func(visit func(*runnelv1.BatchResult) error) error {
		return link.EachBatchResult(ctx, &runnelv1.StreamBatchResultsRequest{BatchId: batch.GetId()}, visit)
	}
}
