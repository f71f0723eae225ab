package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/cli/client"
	"github.com/runnel-dev/runnel/internal/cli/terminal"
	"github.com/runnel-dev/runnel/internal/config"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// runOptions are the flags of `runnel run`, apart from those that describe the request.
type runOptions struct {
	choice     config.Choice
	configPath *string
	follow     *followOptions
	asJSON     bool
	detach     bool
}

func (inv *invocation) runCommand() *cobra.Command {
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
	opts := &runOptions{configPath: configFlag(cmd), follow: addFollowFlags(cmd)}
	flags := cmd.Flags()
	inv.agentFlag(cmd, &opts.choice.Agent, "the agent's `name` (default: the only one)")
	flags.StringVar(&opts.choice.Chain, "chain", "", "run the chain in this `file`, without a server")
	flags.StringVar(&opts.choice.Provider, "provider", "", "the `name` of the model's provider")
	flags.StringVarP(&opts.choice.Model, "model", "m", "",
		"the model, as `provider/model` or, with --provider, its name alone")
	flags.BoolVarP(&opts.detach, "detach", "d", false, "print the run's ID and return at once")
	flags.BoolVar(&opts.asJSON, "json", false, "print the finished run as JSON; with --stream, each event")
	requestFlags := addRequestFlags(cmd)
	inv.serverFlags(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		onServer := inv.namedServer() != "" || opts.detach || flags.Changed("session")
		if onServer && opts.choice.Chain != "" {
			return usagef("--chain is for runs without a server, so it cannot go with --server, RUNNEL_SERVER, " +
				"--session or --detach; to serve a chain, give it to an agent in the configuration")
		}
		request, err := inv.buildRequest(cmd.Context(), requestFlags, args)
		if err != nil {
			return err
		}
		if onServer {
			return inv.runOnServer(cmd.Context(), opts, request)
		}
		return inv.runInProcess(cmd.Context(), opts, request)
	}
	return cmd
}

func (inv *invocation) runOnServer(ctx context.Context, opts *runOptions, request *runnelv1.CreateRunRequest) error {
	c, err := inv.connect()
	if err != nil {
		return err
	}
	defer c.Close()

	request.Model = opts.choice.Model
	if opts.choice.Provider != "" {
		if opts.choice.Model == "" {
			return usagef("on a server, --provider needs --model")
		}
		request.Model = opts.choice.Provider + "/" + opts.choice.Model
	}
	request.Agent = opts.choice.Agent
	if request.Agent == "" {
		request.Agent, err = inv.onlyAgent(ctx, c)
		if err != nil {
			return err
		}
	}

	f := inv.newRunFollower(c, *opts.follow, opts.asJSON)
	f.Request = request
	if opts.detach {
		return inv.startDetached(ctx, f, opts.asJSON)
	}
	return f.follow(ctx)
}

// onlyAgent returns the name of a server's agent, and fails unless the server offers exactly one.
func (inv *invocation) onlyAgent(ctx context.Context, c *client.Client) (string, error) {
	names, err := agentNames(ctx, c)
	switch {
	case err != nil:
		return "", err
	case len(names) == 0:
		return "", fmt.Errorf("the server at %s has no agent that you may run", inv.serverAddress())
	case len(names) > 1:
		return "", usagef("choose with --agent: %s", strings.Join(names, ", "))
	}
	return names[0], nil
}

// startDetached creates the follower's run and prints its ID, without following it.
func (inv *invocation) startDetached(ctx context.Context, f *runFollower, asJSON bool) error {
	run, err := f.Create(ctx)
	if err != nil {
		f.explainLeaving(ctx, err)
		return err
	}
	if asJSON {
		return inv.printJSON(run)
	}
	inv.stdout.Printf("%s\n", run.GetId())
	if inv.stdout.IsTerminal() {
		inv.stderr.Paint(terminal.Dim, "Follow it with: %s\n", inv.commandLine("runs watch", run.GetId()))
	}
	return nil
}
