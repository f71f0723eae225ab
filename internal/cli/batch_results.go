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

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/cli/batchfile"
	"github.com/runnel-dev/runnel/internal/cli/client"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func batchResultsCommand() *cobra.Command {
	var newLink func(*client.Client) *client.Link
	out := new(resultsFile)
	cmd := batchCommand("results", "Write a row for every item as it is now, in input order",
		func(ctx context.Context, c *client.Client, id string) error {
			if err := out.check(nil); err != nil {
				return err
			}
			batch, err := c.GetBatch(ctx, &runnelv1.GetBatchRequest{BatchId: id})
			if err != nil {
				return err
			}
			if left := batch.GetStoredCount() - endedItems(batch); left > 0 {
				notice("The batch is %s: %d of its items have not ended.", batchState(batch), left)
			}
			link := newLink(c)
			link.Heard()
			return out.write(ctx, link, batch)
		})
	cmd.Example = "  runnel batch results BATCH --out results.csv\n  runnel batch results BATCH | jq -r " +
		"'select(.state == \"failed\") | .custom_id'"
	newLink = linkFlag(cmd)
	out.flags(cmd)
	jsonFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("json", "format")
	cmd.Flag("json").Usage = "print JSON, one object a line, as is the default"
	return cmd
}

// resultsFile is where a batch's results go: a file, or else standard output.
type resultsFile struct {
	path   string
	format *string
}

func (r *resultsFile) flags(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&r.path, "out", "o", "", "write the results to this `file`, all at once")
	r.format = choiceFlag(cmd, "format", "", "the results' format, if --out does not say", string(batchfile.JSONL),
		string(batchfile.CSV))
}

// asFlags returns the words that ask for the same again.
func (r *resultsFile) asFlags() (words []string) {
	if r.path != "" {
		words = append(words, "--out", shellWord(r.path))
	}
	if *r.format != "" {
		words = append(words, "--format", *r.format)
	}
	return words
}

// check finds out, before anything is spent, whether the results could be written. The input
// may be nil.
func (r *resultsFile) check(input *os.File) error {
	if r.path == "" || r.path == "-" {
		return nil
	}
	if kind := strings.ToLower(filepath.Ext(r.path)); *r.format == "" &&
		slices.Contains([]string{".tsv", ".xls", ".xlsx", ".ods"}, kind) {
		return usagef("results are CSV or JSON Lines, so --out cannot end in %s: name a .csv file", kind)
	}
	if existing, err := os.Stat(r.path); err == nil {
		if source, err := input.Stat(); err == nil && os.SameFile(source, existing) {
			return usagef("--out names the input file")
		} else if existing.IsDir() {
			return usagef("--out names a folder")
		} else if !existing.Mode().IsRegular() {
			return nil // opening a pipe would wait for its reader
		}
	}
	pending, err := r.pending()
	if err != nil {
		return exitWith(exitUsage, err)
	}
	return pending.Cleanup()
}

// pending returns a file that takes the place of the named one only when it is complete.
func (r *resultsFile) pending() (*renameio.PendingFile, error) {
	target, _ := filepath.EvalSymlinks(r.path) // it need not exist yet
	target = cmp.Or(target, r.path)
	file, err := renameio.NewPendingFile(target, renameio.WithTempDir(filepath.Dir(target)),
		renameio.WithPermissions(0o666), renameio.WithExistingPermissions())
	if err != nil {
		return nil, fmt.Errorf("cannot write %s: %w", r.path, cmp.Or(errors.Unwrap(err), err))
	}
	return file, nil
}

func (r *resultsFile) write(ctx context.Context, link *client.Link, batch *runnelv1.Batch) error {
	if r.path == "" || r.path == "-" {
		return r.stream(ctx, link, batch, stdout)
	}
	// A device or a pipe must not be replaced.
	if existing, err := os.Stat(r.path); err == nil && !existing.Mode().IsRegular() {
		file, err := os.OpenFile(r.path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		return errors.Join(r.stream(ctx, link, batch, file), file.Close())
	}
	pending, err := r.pending()
	if err != nil {
		return err
	}
	err = r.stream(ctx, link, batch, pending)
	if err == nil {
		err = pending.CloseAtomicallyReplace()
	}
	return errors.Join(err, pending.Cleanup())
}

// stream writes each result exactly once, however often the connection breaks.
func (r *resultsFile) stream(ctx context.Context, link *client.Link, batch *runnelv1.Batch, out io.Writer) error {
	format := cmp.Or(batchfile.Format(*r.format), batchfile.FormatOf(r.path), batchfile.JSONL)
	writer, err := batchfile.NewWriter(out, format, batch.GetSpec().GetColumns())
	if err != nil {
		return err
	}
	defer writer.Close()
	var next int64
	err = link.Persist(ctx, func() error {
		results, err := link.StreamBatchResults(ctx, &runnelv1.StreamBatchResultsRequest{
			BatchId:    batch.GetId(),
			FirstIndex: next,
		})
		if err != nil {
			return err
		}
		for ; ; next++ {
			result, err := results.Recv()
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
			link.Heard()
			if err := writer.Write(result); err != nil {
				return err
			}
			if result.GetUnknownCallCount() > 0 && result.GetState() == runnelv1.RunState_RUN_STATE_SUCCEEDED {
				notice("Item %s has a call with an unknown outcome: %s",
					oneLine(result.GetCustomId(), 0), commandLine("runs get", result.GetRunId()))
			}
		}
	})
	if err != nil {
		return err
	}
	return writer.Finish()
}
