package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/cli/client"
	"github.com/runnel-dev/runnel/internal/cli/demo"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func init() {
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "See a run outlive its connection; needs no key, network or Redis",
		Long: `Start the real service with an example support-desk MCP server and a scripted
model, start a run over gRPC, drop the connection, and come back for the rest.`,
		Example: `  runnel demo
  runnel demo --model openai/gpt-6-luna    # a real model
  runnel demo --serve                      # stay up, for grpcurl and the console`,
		GroupID: groupRun,
		Args:    arguments,
	}
	opts, flags := app.Options{}, cmd.Flags()
	model := flags.StringP("model", "m", "", "use this `provider/model` in place of the scripted one")
	stay := flags.Bool("serve", false, "stay up, and print commands to try")
	flags.StringVar(&opts.Listen, "listen", client.DefaultAddress, "with --serve, the gRPC `address`")
	flags.StringVar(&opts.HTTP, "http", defaultHTTP, "with --serve, the `address` of the HTTP API and console, or off")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if !*stay {
			opts.Listen, opts.HTTP = "127.0.0.1:0", ""
		} else if opts.HTTP == "off" {
			opts.HTTP = ""
		}
		opts.Version, opts.Logs = buildVersion(), logHandler("warn", "text")
		d, err := demo.Start(cmd.Context(), *model, opts)
		if err != nil {
			return err
		}
		stdout.Paint(bold, "Runnel is serving gRPC on %s\n", d.Addr)
		about := d.Model
		if d.Model == demo.ScriptedModel {
			about = "scripted: fixed rules, not a language model (--model picks a real one)"
		}
		stdout.Printf("  agent  %s\n  model  %s\n  tools  an example support desk, over MCP\n  store  in memory\n",
			demo.Agent, about)
		if *stay {
			suggest(d)
			<-cmd.Context().Done()
		} else {
			err = tour(cmd.Context(), d)
		}
		return errors.Join(err, stopNow(d))
	}
	root.AddCommand(cmd)
}

var errHangUp = errors.New("the demo hangs up")

// tour follows one run over two connections.
func tour(ctx context.Context, d *demo.Demo) error {
	f := &following{private: true, asJSON: new(false), stream: true}
	f.Request = &runnelv1.CreateRunRequest{
		Agent: demo.Agent, Input: demo.Question, RequestId: "demo", OnAsk: runnelv1.AskPolicy_ASK_POLICY_DENY,
	}
	connected := func(follow func() error) error {
		c, err := client.Dial(client.Options{Address: d.Addr})
		if err != nil {
			return err
		}
		defer c.Close()
		f.prepare(c)
		f.trace, f.log = true, stdout
		return follow()
	}

	stdout.Paint(bold, "\n1. StreamRun: %q\n", demo.Question)
	err := connected(func() error {
		return f.Follow(ctx, func(event *runnelv1.Event) error {
			if err := f.show(event); err != nil || event.GetToolCallStarted() == nil && event.GetRunFinished() == nil {
				return err
			}
			return errHangUp
		})
	})
	if !errors.Is(err, errHangUp) {
		return err
	}
	stdout.Paint(bold, "\n2. The client drops its connection after event %d. The run goes on.\n", f.After)
	stdout.Paint(bold, "\n3. WatchRun, on a new connection, gets exactly what follows event %d:\n", f.After)
	if err := connected(func() error { return f.follow(ctx) }); err != nil {
		return err
	}
	stdout.Printf(
		"\nNext: `runnel demo --serve` to try the API and the console, or `runnel init` for your own agent.\n")
	return nil
}

func suggest(d *demo.Demo) {
	if d.Addr != client.DefaultAddress {
		connection.Address = d.Addr
	}
	step := func(title, format string, args ...any) {
		stdout.Paint(bold, "\n%s\n", title)
		stdout.Printf("  "+format+"\n", args...)
	}
	rpc := "grpcurl -plaintext -d '%s' \\\n    " + d.Addr + " runnel.v1.RunService/%s"
	ask := func(input string) string { return `{"agent": "` + demo.Agent + `", "input": "` + input + `"}` }
	step("Install grpcurl, if you lack it:",
		"go install github.com/fullstorydev/grpcurl/cmd/grpcurl@latest    # or: brew install grpcurl")
	step("Start a run and stream its events:", rpc, ask(demo.Question), "StreamRun")
	step("Replay a run from any event:", rpc, `{"run_id": "RUN", "after_sequence": 3}`, "WatchRun")
	step("See the whole API:", "grpcurl -plaintext %s describe", d.Addr)
	step("Approve a tool call in the terminal:", "runnel run --server %s --trace %q", d.Addr, demo.NoteRequest)
	step("List the runs:", "%s", commandLine("runs list"))
	if d.HTTPAddr != "" {
		step("Open the console:", "http://%s/", d.HTTPAddr)
	}
	stdout.Printf("\nReady. Ctrl-C stops it.\n")
}
