package cli

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/batchfile"
	sdk "github.com/runnel-dev/runnel/sdk/go"
)

// batchComparison is a call of `runnel batch compare`.
type batchComparison struct {
	inv      *invocation
	options  batchfile.CompareOptions
	out      *resultsFile
	asJSON   *bool
	shown    uint
	patience time.Duration
}

func (b batchCommands) compare() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "compare BATCH_A BATCH_B",
		Short: "Show where two batches' answers differ, and their cost, time and accuracy",
		Long: `Join two batches by custom_id, and show where their answers differ, and their cost, time and accuracy.

An answer is correct if it equals the expected cell, apart from case, spacing and the way a number is written.
Failed and cancelled rows count as wrong. Unfinished rows, and those with an empty cell, are left out.`,
		Example: `  runnel batch compare BATCH_A BATCH_B --out differences.xlsx
  runnel batch compare BATCH_A BATCH_B --expected label --field category`,
		Args:              argsAsInUse,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	c := &batchComparison{inv: b.invocation, out: b.addResultsFlags(cmd), asJSON: jsonFlag(cmd)}
	flags := cmd.Flags()
	flags.Lookup("out").Usage = "write every row that differs to this `file`"
	flags.StringVar(&c.options.Expected, "expected", "", "the input's `column` that has the right answers")
	flags.StringVar(&c.options.Field, "field", "",
		"check this `field` of a structured answer against --expected, such as address.city")
	flags.UintVar(&c.shown, "show", 10, "print this many of the differences")
	retryFlag(cmd, &c.patience)
	cmd.RunE = b.withClient(c.run)
	return cmd
}

func (c *batchComparison) writesRows() bool { return c.out.path != "" || *c.out.format != "" }

func (c *batchComparison) rowsTakeStdout() bool { return c.writesRows() && c.out.isStdout() }

func (c *batchComparison) checkFlags() error {
	switch {
	case c.options.Field != "" && c.options.Expected == "":
		return usagef("--field needs --expected, the column to check the field against")
	case *c.asJSON && c.rowsTakeStdout():
		return usagef("--json and the rows would both go to standard output: name a file with --out")
	}
	return c.out.check(nil)
}

func (c *batchComparison) run(ctx context.Context, client *sdk.Client, ids []string) error {
	if err := c.checkFlags(); err != nil {
		return err
	}
	link := c.inv.newBatchLink(client, c.patience)
	var sides []batchfile.Side
	err := forEachArgument(ids, func(id string) error {
		batch, err := getBatch(ctx, client, id)
		sides = append(sides, batchfile.Side{Batch: batch, Results: resultsOf(ctx, link, batch)})
		return err
	})
	if err != nil {
		return err
	}
	link.Answered()

	comparison, err := c.compare(sides[0], sides[1])
	if _, ok := errors.AsType[*batchfile.UnknownNameError](err); ok {
		return exitWith(exitUsage, err)
	}
	if err != nil {
		return err
	}
	return c.print(comparison)
}

func (c *batchComparison) compare(a, b batchfile.Side) (comparison *batchfile.Comparison, err error) {
	c.options.First = int(c.shown)
	if !c.writesRows() {
		return batchfile.Compare(a, b, c.options)
	}
	err = c.out.fill(func(out io.Writer) (err error) {
		c.options.Out = out
		c.options.Format = c.out.chosenFormat()
		comparison, err = batchfile.Compare(a, b, c.options)
		return err
	})
	return comparison, err
}

func (c *batchComparison) print(comparison *batchfile.Comparison) error {
	var err error
	switch {
	case *c.asJSON:
		err = c.inv.printJSON(comparison)
	case c.rowsTakeStdout():
		err = printComparison(c.inv.stderr, comparison)
	default:
		err = printComparison(c.inv.stdout, comparison)
	}
	if more := comparison.Differences() - len(comparison.First); more > 0 && !c.writesRows() && !*c.asJSON {
		c.inv.notice("For the other %s, add: --out differences.xlsx", counted(more, "difference"))
	}
	for _, warning := range comparison.Warnings {
		c.inv.notice("%s", warning)
	}
	return err
}
