package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/runnel-dev/runnel/internal/batchfile"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	sdk "github.com/runnel-dev/runnel/sdk/go"
)

// submission is one `runnel batch submit`. It reads its file twice: first to check every row before anything is
// spent, and then to upload the rows.
type submission struct {
	inv      *invocation
	follower *batchFollower

	// Most flags write straight into these two, and applyFlags adds the others.
	spec    *runnelv1.BatchSpec
	reading batchfile.Options

	template           string
	templatePath       string
	attachDir          string
	schemaPath         string
	historyPath        *string
	deadline           time.Duration
	retention          time.Duration
	budget, itemBudget *budgetFlags
	waitForApproval    bool
	dryRun             bool
}

func (b batchCommands) submit() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "submit FILE",
		Short: "Check a JSON Lines, CSV or Excel file (- is standard input), run every row and write the results",
		Example: `  runnel batch submit tickets.jsonl --agent support --out answers.jsonl
  runnel batch submit reviews.csv --agent sorter --template 'Classify: {{text}}' --limit 5
  runnel batch submit invoices.xlsx --agent reader --attach-column file --template 'Extract the total.' -o out.xlsx
  runnel batch submit day.csv --agent sorter --request-id "day-$(date +%F)" --budget-usd 20 --deadline 6h -o out.csv`,
		Args: argsAsInUse,
	}
	run := new(runnelv1.CreateRunRequest)
	s := &submission{inv: b.invocation, follower: b.newBatchFollower(cmd), spec: &runnelv1.BatchSpec{Run: run}}
	s.follower.printsResults = true
	s.follower.addDetachFlag(cmd)

	flags := cmd.Flags()
	b.agentFlag(cmd, &run.Agent, "the `name` of the agent to run")
	flags.StringVar(&s.template, "template", "",
		"the prompt, with {{column}} for a row's cells (default: the column \"input\")")
	flags.StringVar(&s.templatePath, "template-file", "", "read the template from this `file`")
	flags.StringVar(&s.spec.RequestId, "request-id", "",
		"a `name` under which the same command comes back to the same batch")
	flags.Int64Var(&s.reading.Limit, "limit", 0, "run only the first `N` rows")
	flags.StringVar(&s.reading.Sheet, "sheet", "",
		"the `name` of a workbook's sheet (default: the only one with the columns)")
	flags.StringVar(&s.reading.Encoding, "encoding", "",
		"the `name` of a text file's encoding, such as windows-1252 or shift_jis (default: UTF-8)")
	flags.BoolVar(&s.reading.SkipInvalid, "skip-invalid", false,
		"report rows with mistakes as failed, and run the rest")
	flags.StringArrayVar(&s.reading.AttachColumns, "attach-column", nil,
		"send the image, PDF or text file whose path is in this `column`; may be repeated")
	flags.StringVar(&s.attachDir, "attach-dir", "",
		"the `folder` that those paths start from and stay inside (default: the input's)")
	flags.BoolVar(&s.dryRun, "dry-run", false, "check the file and print its prompts, without a server")
	flags.StringVar(&run.Model, "model", "", "another `provider/model` that the agent lists")
	flags.StringVar(&s.schemaPath, "output-schema", "",
		"a JSON Schema `file` for the answers, whose fields become columns")
	flags.StringArrayVar(&s.reading.Variables, "var-column", nil,
		"pass this `column` to the agent as a variable; may be repeated")
	flags.DurationVar(&s.deadline, "deadline", 0, "cancel what has not ended after this long")
	flags.DurationVar(&s.retention, "retention", 0, "delete the batch this long after it ends")
	flags.BoolVar(&s.waitForApproval, "wait-for-approval", false,
		"let items wait for approvals, which are otherwise denied")
	s.historyPath = addContextFlags(cmd, run)
	run.Variables = pairsFlag(cmd, "var", "a value for {{var:KEY}}, for all items")
	run.Labels = pairsFlag(cmd, "label", "a label for every item's run")
	s.budget = addBudgetFlags(cmd, "budget-")
	s.itemBudget = addBudgetFlags(cmd, "item-budget-")
	flags.Lookup("item-budget-tokens").Usage = "the most tokens that one item may spend"
	flags.Lookup("item-budget-usd").Usage = "the most US dollars that one item may spend"
	cmd.MarkFlagsMutuallyExclusive("template", "template-file")
	cmd.MarkFlagsOneRequired("agent", "dry-run")

	cmd.RunE = func(cmd *cobra.Command, args []string) error { return s.run(cmd.Context(), args[0]) }
	return cmd
}

func (s *submission) run(ctx context.Context, path string) error {
	// An interrupt is tested before each error, so that it is not reported with that error's exit code.
	err := s.applyFlags(ctx)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		return exitWith(exitUsage, err)
	}
	file, err := s.inv.openRereadable(ctx, path)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		return exitWith(exitBadFile, err)
	}
	defer file.Close()
	if len(s.reading.AttachColumns) > 0 {
		s.reading.Folder, err = openAttachmentFolder(s.attachDir, path)
		if err != nil {
			return usagef("--attach-dir: %w", err)
		}
		defer s.reading.Folder.Close()
	}

	s.reading.Name = fileName(path)
	input, err := s.inv.checkBatchFile(ctx, file, s.reading)
	if err != nil {
		return err
	}
	defer input.Close()
	if s.dryRun {
		return input.Items(ctx, s.inv.printPrompt)
	}
	if err := s.follower.checkDestination(file); err != nil {
		return err
	}
	input.Describe(s.spec)
	return s.uploadAndFollow(ctx, input)
}

// applyFlags completes the spec and the options for reading.
func (s *submission) applyFlags(ctx context.Context) (err error) {
	if s.reading.Limit < 0 || s.deadline < 0 || s.retention < 0 {
		return errors.New("--limit, --deadline and --retention must not be negative")
	}
	if s.templatePath != "" {
		s.template, err = s.inv.readText(ctx, s.templatePath)
		if err != nil {
			return fmt.Errorf("--template-file: %w", err)
		}
	}
	if s.template != "" || s.templatePath != "" {
		s.reading.Template, err = batchfile.ParseTemplate(s.template)
		if err != nil {
			return err
		}
	}
	if s.attachDir != "" && len(s.reading.AttachColumns) == 0 {
		return errors.New("--attach-dir needs --attach-column, which says where each row names its file")
	}
	if err := s.reading.Validate(); err != nil {
		return withFlagHints(err)
	}
	s.spec.Run.OutputSchemaJson, err = s.inv.readSchema(ctx, s.schemaPath)
	if err != nil {
		return err
	}
	s.spec.Run.History, err = s.inv.readHistory(ctx, *s.historyPath)
	if err != nil {
		return err
	}
	if s.waitForApproval {
		s.spec.Run.OnAsk = runnelv1.AskPolicy_ASK_POLICY_WAIT
	}
	// With a request ID, every call of the upload is safe to repeat.
	s.spec.RequestId = cmp.Or(s.spec.GetRequestId(), rand.Text())
	s.spec.Deadline = durationpb.New(s.deadline)
	s.spec.Retention = durationpb.New(s.retention)
	s.spec.Budget = s.budget.applyTo(nil)
	s.spec.Run.Budget = s.itemBudget.applyTo(nil)
	return nil
}

func (s *submission) uploadAndFollow(ctx context.Context, input *batchfile.Input) error {
	c, err := s.inv.connect()
	if err != nil {
		return err
	}
	defer c.Close()
	link := s.inv.newBatchLink(c, s.follower.patience)

	upload := batchUpload{link: link, spec: s.spec, input: input, progress: s.inv.stderr.NewProgress()}
	batch, err := upload.run(ctx)
	s.inv.stderr.ClearProgress()
	requestID := s.spec.GetRequestId()
	if sdk.Reason(err) == "REQUEST_ID_REUSED" {
		return fmt.Errorf("the request ID %q belongs to a batch with other rows or settings; choose another", requestID)
	}
	if err != nil {
		if link.Reached && (ctx.Err() != nil || sdk.Unavailable(err)) {
			s.inv.notice("The upload was cut short. To go on, run the same command with: --request-id %s",
				shellWord(requestID))
		}
		return err
	}

	// The request ID may have led back to an earlier batch, whose budget the flags do not change.
	wanted := s.spec.GetBudget()
	if wanted != nil && !proto.Equal(wanted, batch.GetSpec().GetBudget()) {
		s.inv.notice("The batch keeps the budget that it has. To change it, use: %s",
			s.inv.commandLine("batch update", batch.GetId()))
	}
	return s.follower.follow(ctx, link, batch)
}
