package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/runnel-dev/runnel/internal/cli/client"
	"github.com/runnel-dev/runnel/internal/config"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func init() {
	cmd := &cobra.Command{
		Use:   "run [PROMPT...]",
		Short: "Run an agent and print its answer",
		Long: `Run an agent and print its answer.

The prompt is the arguments, then whatever is piped in.

With --server or RUNNEL_SERVER, or with --session or --detach, the run goes to a
server and outlives this command: Ctrl-C only stops watching. Otherwise it runs
once in this process, with no Redis, and keeps nothing.

A terminal shows the text as it comes. A pipe or a file gets the final answer alone.`,
		Example: `  runnel run --model openai/gpt-6-luna "Name three rivers"
  git diff | runnel run --agent reviewer "Review this change"
  runnel run --chain explore.json --provider openai --model gpt-6-luna --trace "What is here?"
  runnel run --agent support --session alice "Where is my parcel?"
  id=$(runnel run --agent support --detach "Go through the open tickets")`,
		GroupID:           groupRun,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	var choice config.Choice
	flags := cmd.Flags()
	agentFlag(cmd, &choice.Agent, "the agent's `name` (default: the only one)")
	flags.StringVar(&choice.Chain, "chain", "", "run the chain in this `file`, without a server")
	flags.StringVar(&choice.Provider, "provider", "", "the `name` of the model's provider")
	flags.StringVarP(&choice.Model, "model", "m", "",
		"the model, as `provider/model` or, with --provider, its name alone")
	detach := flags.BoolP("detach", "d", false, "print the run's ID and return at once")
	path, newRequest := configFlag(cmd), requestFlags(cmd)
	f := followFlags(cmd, flags.Bool("json", false, "print the finished run as JSON; with --stream, each event"))
	serverFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		ctx := cmd.Context()
		remote := namedServer() != "" || *detach || flags.Changed("session")
		if remote && choice.Chain != "" {
			return usagef("--chain is for runs without a server, so it cannot go with --server, RUNNEL_SERVER, " +
				"--session or --detach; " +
				"to serve a chain, give it to an agent in the configuration")
		}
		f.Request, err = newRequest(ctx, args)
		if err != nil {
			return err
		}
		if !remote {
			return runOnce(ctx, *path, choice, f)
		}
		return withClient(func(_ *cobra.Command, c *client.Client, _ []string) error {
			if err := chooseOnServer(ctx, c, choice, f.Request); err != nil {
				return err
			}
			f.prepare(c)
			if *detach {
				return runDetached(ctx, f)
			}
			return f.follow(ctx)
		})(cmd, args)
	}
	root.AddCommand(cmd)
}

// requestFlags adds the flags that become fields of the request, and returns what makes it.
func requestFlags(cmd *cobra.Command) func(ctx context.Context, args []string) (*runnelv1.CreateRunRequest, error) {
	r, flags := new(runnelv1.CreateRunRequest), cmd.Flags()
	flags.StringVarP(&r.SessionId, "session", "s", "", "make the run the next turn of the session with this `ID`")
	flags.StringVar(&r.RequestId, "request-id", "",
		"an idempotency `key`: the same command again gives the same run (default: random)")
	flags.StringVar(&r.User, "user", "", "the `ID` of the end user that the run acts for")
	flags.StringSliceVar(&r.Tools, "tools", nil,
		"narrow the agent's tools to these `names`: server, server__tool, '!name'")
	flags.Int32Var(&r.MaxSteps, "max-steps", 0, "the most model turns (default: the agent's limit)")
	r.Variables = pairsFlag(cmd, "var", "a value for a chain's {{var:KEY}}")
	r.Labels = pairsFlag(cmd, "label", "a label to find the run by")
	r.OperationIds = pairsFlag(cmd, "operation-id", "your own operation ID for a tool, as server__tool=ID")
	timeout := flags.Duration("timeout", 0, "the longest running time, such as 90s (default: the agent's limit)")
	attachments := flags.StringArray("attach", nil,
		"send this image, PDF or text `file` with the prompt; may be repeated")
	schema := flags.String("output-schema", "", "a `file` with a JSON Schema that the answer must satisfy")
	onBusy := choiceFlag(cmd, "on-busy", "", "what to do if the session has a run in progress", "enqueue", "reject",
		"interrupt")
	onAsk := choiceFlag(cmd, "on-ask", "", "what to do with a call that needs approval", "wait", "deny")
	budget := budgetFlags(cmd, "budget-")

	return func(ctx context.Context, args []string) (_ *runnelv1.CreateRunRequest, err error) {
		r.RequestId, r.Budget = cmp.Or(r.RequestId, rand.Text()), budget.over(nil)
		r.OnBusy = runnelv1.BusyPolicy(enumNumber(runnelv1.BusyPolicy_value, "BUSY_POLICY_", *onBusy))
		r.OnAsk = runnelv1.AskPolicy(enumNumber(runnelv1.AskPolicy_value, "ASK_POLICY_", *onAsk))
		if *timeout != 0 {
			r.Timeout = durationpb.New(*timeout)
		}
		r.OutputSchemaJson, err = readSchema(ctx, *schema)
		if err != nil {
			return nil, err
		}
		for _, path := range *attachments {
			attachment, err := readAttachment(ctx, path)
			if err != nil {
				return nil, fmt.Errorf("--attach: %w", err)
			}
			r.Attachments = append(r.Attachments, attachment)
		}
		r.Input, err = readPrompt(ctx, args)
		if err == nil && strings.TrimSpace(r.Input) == "" && r.Attachments == nil {
			err = usagef("there is no prompt: give it as an argument, or pipe it in")
		}
		return r, err
	}
}

// chooseOnServer puts the choice of agent and model into a request.
func chooseOnServer(ctx context.Context, c *client.Client, choice config.Choice, r *runnelv1.CreateRunRequest) error {
	r.Agent, r.Model = choice.Agent, choice.Model
	if choice.Provider != "" {
		if choice.Model == "" {
			return usagef("on a server, --provider needs --model")
		}
		r.Model = choice.Provider + "/" + choice.Model
	}
	if r.Agent != "" {
		return nil
	}
	switch names, err := agentNames(ctx, c); {
	case err != nil:
		return err
	case len(names) == 0:
		return fmt.Errorf("the server at %s has no agent that you may run", serverAddress())
	case len(names) > 1:
		return usagef("choose with --agent: %s", strings.Join(names, ", "))
	default:
		r.Agent = names[0]
		return nil
	}
}

func runDetached(ctx context.Context, f *following) error {
	run, err := f.Create(ctx)
	if err != nil {
		return f.leave(ctx, err)
	}
	if *f.asJSON {
		return printJSON(run)
	}
	stdout.Printf("%s\n", run.GetId())
	if stdout.Terminal {
		stderr.Paint(dim, "Follow it with: %s\n", commandLine("runs watch", run.GetId()))
	}
	return nil
}
