package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/runnel-dev/runnel/internal/cli/batchfile"
	"github.com/runnel-dev/runnel/internal/cli/client"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// An upload's message is sent once it holds so many items or bytes.
const uploadItems, uploadBytes = 500, 512 << 10

// submission is one `runnel batch submit`.
type submission struct {
	batchFollower
	spec                           *runnelv1.BatchSpec
	input                          batchfile.Options
	template, templateFile, schema string
	deadline, retention            time.Duration
	waitForAnswers, dryRun         bool
	file                           *os.File
}

func batchSubmitCommand() *cobra.Command {
	s := &submission{spec: &runnelv1.BatchSpec{Run: new(runnelv1.CreateRunRequest)}}
	cmd := &cobra.Command{
		Use:   "submit FILE",
		Short: "Check a JSON Lines or CSV file (- is standard input), run every row and write the results",
		Example: `  runnel batch submit tickets.jsonl --agent support --out answers.jsonl
  runnel batch submit reviews.csv --agent sorter --template 'Classify: {{text}}' --limit 5
  runnel batch submit day.csv --agent sorter --request-id "day-$(date +%F)" --budget-usd 20 --deadline 6h --out out.csv`,
		Args: arguments,
	}
	flags, run := cmd.Flags(), s.spec.GetRun()
	agentFlag(cmd, &run.Agent, "the `name` of the agent to run")
	flags.StringVar(&s.template, "template", "",
		"the prompt, with {{column}} for a row's cells (default: the column \"input\")")
	flags.StringVar(&s.templateFile, "template-file", "", "read the template from this `file`")
	flags.StringVar(&s.spec.RequestId, "request-id", "",
		"a `name` under which the same command comes back to the same batch")
	flags.Int64Var(&s.input.Limit, "limit", 0, "run only the first `N` rows")
	flags.BoolVar(&s.dryRun, "dry-run", false, "check the file and print its prompts, without a server")
	flags.StringVar(&run.Model, "model", "", "another `provider/model` that the agent lists")
	flags.StringVar(&s.schema, "output-schema", "", "a JSON Schema `file` for the answers, whose fields become columns")
	flags.StringArrayVar(&s.input.Variables, "var-column", nil,
		"pass this `column` to a chain as a variable; may be repeated")
	flags.DurationVar(&s.deadline, "deadline", 0, "cancel what has not ended after this long")
	flags.DurationVar(&s.retention, "retention", 0, "delete the batch this long after it ends")
	flags.BoolVar(&s.waitForAnswers, "wait-for-approval", false,
		"let items wait for approvals, which are otherwise denied")
	run.Variables = pairsFlag(cmd, "var", "a chain's variable, for all items")
	run.Labels = pairsFlag(cmd, "label", "a label for every item's run")
	budget, itemBudget := budgetFlags(cmd, "budget-"), budgetFlags(cmd, "item-budget-")
	flags.Lookup("item-budget-tokens").Usage = "the most tokens that one item may spend"
	flags.Lookup("item-budget-usd").Usage = "the most US dollars that one item may spend"
	s.addFlags(cmd)
	s.detachFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("template", "template-file")
	cmd.MarkFlagsOneRequired("agent", "dry-run")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s.spec.Budget, run.Budget = budget.over(nil), itemBudget.over(nil)
		return s.run(cmd.Context(), args[0])
	}
	return cmd
}

func (s *submission) run(ctx context.Context, path string) (err error) {
	if err := s.prepare(ctx); ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		return exitWith(exitUsage, err)
	}
	s.file, err = openRereadable(ctx, path)
	if ctx.Err() != nil {
		return ctx.Err()
	} else if err != nil {
		return exitWith(exitBadFile, err)
	}
	defer s.file.Close()
	s.input.Name = fileName(path)
	summary, err := batchfile.Check(s.file, s.input)
	if err != nil {
		return exitWith(exitBadFile, err)
	}
	if summary.Skipped > 0 {
		notice("%s: skipping what is above the header (lines: %d).", s.input.Name, summary.Skipped)
	}
	if s.dryRun {
		_, err := s.read(func(item *runnelv1.BatchItem) error {
			return printJSON(&runnelv1.BatchItem{
				CustomId:  item.GetCustomId(),
				Input:     item.GetInput(),
				Variables: item.GetVariables(),
			})
		})
		return err
	}
	if err := s.check(s.file); err != nil {
		return err
	}
	s.spec.ItemCount, s.spec.Digest, s.spec.Columns = summary.Count, summary.Digest, summary.Columns
	c, err := connect()
	if err != nil {
		return err
	}
	defer c.Close()
	s.Link = s.newLink(c)

	batch, err := s.upload(ctx)
	clearProgress()
	switch {
	case client.Reason(err) == "REQUEST_ID_REUSED":
		return fmt.Errorf("the request ID %q belongs to a batch with other rows or settings; choose another",
			s.spec.GetRequestId())
	case err != nil && s.Reached && (ctx.Err() != nil || client.Unavailable(err)):
		notice("The upload was cut short. To go on, run the same command with: --request-id %s",
			shellWord(s.spec.GetRequestId()))
		return err
	case err != nil:
		return err
	}
	if asked := s.spec.GetBudget(); asked != nil && !proto.Equal(asked, batch.GetSpec().GetBudget()) {
		notice("The batch keeps the budget that it has. To change it, use: %s",
			commandLine("batch update", batch.GetId()))
	}
	s.printResults = !*s.asJSON
	return s.follow(ctx, batch)
}

// prepare turns the flags into the spec and the options for reading.
func (s *submission) prepare(ctx context.Context) (err error) {
	if s.input.Limit < 0 || s.deadline < 0 || s.retention < 0 {
		return errors.New("--limit, --deadline and --retention must not be negative")
	}
	if s.templateFile != "" {
		s.template, err = readText(ctx, s.templateFile)
		if err != nil {
			return fmt.Errorf("--template-file: %w", err)
		}
	}
	if s.template != "" || s.templateFile != "" {
		s.input.Template, err = batchfile.ParseTemplate(s.template)
		if err != nil {
			return err
		}
	}
	s.spec.Run.OutputSchemaJson, err = readSchema(ctx, s.schema)
	if err != nil {
		return err
	}
	if s.waitForAnswers {
		s.spec.Run.OnAsk = runnelv1.AskPolicy_ASK_POLICY_WAIT
	}
	// With a request ID, every call of the upload is safe to repeat.
	s.spec.RequestId = cmp.Or(s.spec.GetRequestId(), rand.Text())
	s.spec.Deadline, s.spec.Retention = durationpb.New(s.deadline), durationpb.New(s.retention)
	return nil
}

// openRereadable opens a file that can be read twice. A pipe is copied to one that can.
func openRereadable(ctx context.Context, path string) (file *os.File, err error) {
	file = os.Stdin
	if path != "-" {
		file, err = os.Open(path)
		if err != nil {
			return nil, err
		}
		// A folder goes this way too, so that the failure to read it has its name.
		if info, err := file.Stat(); err == nil && (info.Mode().IsRegular() || info.IsDir()) {
			return file, nil
		}
		defer file.Close()
	}
	spool, err := batchfile.TempFile()
	if err != nil {
		return nil, err
	}
	copied := make(chan error, 1)
	go func(source io.Reader) { // a read of standard input cannot be interrupted
		_, err := io.Copy(spool, source)
		copied <- err
	}(file)
	select {
	case err = <-copied:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err == nil {
		_, err = spool.Seek(0, io.SeekStart)
	}
	return spool, err
}

func (s *submission) read(visit func(*runnelv1.BatchItem) error) (batchfile.Summary, error) {
	if _, err := s.file.Seek(0, io.SeekStart); err != nil {
		return batchfile.Summary{}, err
	}
	return batchfile.Read(s.file, s.input, visit)
}

var errFileChanged = errors.New("the file changed while it was being read, so nothing was run")

// upload returns the batch once it has started, whether now or earlier.
func (s *submission) upload(ctx context.Context) (batch *runnelv1.Batch, err error) {
	bar := newProgressBar()
	err = s.Persist(ctx, func() error {
		// The spec alone finds or makes the batch, and so tells how many items are still to be sent.
		batch, err = s.create(ctx, 0, func(func(*runnelv1.CreateBatchRequest) error) error { return nil })
		if err != nil || batch.GetState() != runnelv1.BatchState_BATCH_STATE_UPLOADING {
			return err
		}
		s.Heard()
		id, stored := batch.GetId(), batch.GetStoredCount()
		batch, err = s.create(ctx, stored, func(send func(*runnelv1.CreateBatchRequest) error) error {
			return s.sendItems(stored, send, bar)
		})
		if errors.Is(err, errFileChanged) {
			_, _ = s.DeleteBatch(ctx, &runnelv1.DeleteBatchRequest{BatchId: id}) // it never starts in any case
		}
		return err
	})
	return batch, err
}

// create makes one call of CreateBatch. If items fails, the call is broken off, so the batch does not start.
func (s *submission) create(
	ctx context.Context, first int64, items func(send func(*runnelv1.CreateBatchRequest) error) error,
) (*runnelv1.Batch, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := s.CreateBatch(ctx)
	if err != nil {
		return nil, err
	}
	err = stream.Send(&runnelv1.CreateBatchRequest{Spec: s.spec, FirstIndex: first})
	if err == nil {
		err = items(stream.Send)
	}
	if err != nil && !errors.Is(err, io.EOF) { // EOF says that the reply has the reason
		return nil, err
	}
	return stream.CloseAndRecv()
}

func (s *submission) sendItems(stored int64, send func(*runnelv1.CreateBatchRequest) error, bar *progressBar) error {
	var count int64
	var sendErr error
	message, size := new(runnelv1.CreateBatchRequest), 0
	summary, err := s.read(func(item *runnelv1.BatchItem) error {
		count++
		if count <= stored {
			return nil
		} else if count > s.spec.GetItemCount() {
			return errFileChanged
		}
		if len(message.Items) == uploadItems || size >= uploadBytes {
			sendErr = send(message)
			message, size = new(runnelv1.CreateBatchRequest), 0
			bar.show(count-1, s.spec.GetItemCount(), "uploading")
		}
		message.Items, size = append(message.Items, item), size+proto.Size(item)
		return sendErr
	})
	switch {
	case sendErr != nil:
		return sendErr
	case err != nil && !errors.Is(err, errFileChanged):
		return errors.Join(errFileChanged, err)
	case err != nil || summary.Digest != s.spec.GetDigest():
		return errFileChanged
	}
	return send(message) // last, so that a changed file is never stored whole
}
