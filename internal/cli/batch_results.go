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
	cmd.Example = `  runnel batch results BATCH --out results.csv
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

// resultsFile is where a batch's results go: the file that --out names, or else standard output.
type resultsFile struct {
	inv    *invocation
	path   string
	format *string
}

func (inv *invocation) addResultsFlags(cmd *cobra.Command) *resultsFile {
	r := &resultsFile{inv: inv}
	cmd.Flags().StringVarP(&r.path, "out", "o", "", "write the results to this `file`, all at once")
	r.format = choiceFlag(cmd, "format", "", "the results' format, if --out does not say",
		string(batchfile.JSONL), string(batchfile.CSV))
	return r
}

func (r *resultsFile) isStdout() bool { return r.path == "" || r.path == "-" }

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
		return nil
	}
	extension := strings.ToLower(filepath.Ext(r.path))
	if *r.format == "" && slices.Contains([]string{".tsv", ".xls", ".xlsx", ".ods"}, extension) {
		return usagef("results are CSV or JSON Lines, so --out cannot end in %s: name a .csv file", extension)
	}
	if existing, err := os.Stat(r.path); err == nil {
		source, err := input.Stat() // it fails for nil
		switch {
		case err == nil && os.SameFile(source, existing):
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

// write downloads the batch's results to their destination.
func (r *resultsFile) write(ctx context.Context, link *sdk.Link, batch *runnelv1.Batch) error {
	if r.isStdout() {
		return r.download(ctx, link, batch, r.inv.stdout)
	}
	existing, err := os.Stat(r.path)
	if err == nil && !existing.Mode().IsRegular() {
		// A device or a pipe is written to, and never replaced.
		file, err := os.OpenFile(r.path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		err = r.download(ctx, link, batch, file)
		return errors.Join(err, file.Close())
	}
	pending, err := r.createPending()
	if err != nil {
		return err
	}
	err = r.download(ctx, link, batch, pending)
	if err == nil {
		err = pending.CloseAtomicallyReplace()
	}
	return errors.Join(err, pending.Cleanup())
}

func (r *resultsFile) download(ctx context.Context, link *sdk.Link, batch *runnelv1.Batch, out io.Writer) error {
	format := cmp.Or(batchfile.Format(*r.format), batchfile.FormatOf(r.path), batchfile.JSONL)
	writer, err := batchfile.NewWriter(out, format, batch.GetSpec().GetColumns())
	if err != nil {
		return err
	}
	defer writer.Close()
	request := &runnelv1.StreamBatchResultsRequest{BatchId: batch.GetId()}
	err = link.EachBatchResult(ctx, request, func(result *runnelv1.BatchResult) error {
		if err := writer.Write(result); err != nil {
			return err
		}
		if result.GetUnknownCallCount() > 0 && result.GetState() == runnelv1.RunState_RUN_STATE_SUCCEEDED {
			r.inv.notice("Item %s has a call with an unknown outcome: %s",
				terminal.OneLine(result.GetCustomId()), r.inv.commandLine("runs get", result.GetRunId()))
		}
		return nil
	})
	if err != nil {
		return err
	}
	return writer.Finish()
}
