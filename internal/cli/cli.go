// Package cli is the runnel command line.
//
// Each file adds its commands to root in its own init function.
package cli

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

// The headings of the root's help, for a command's GroupID.
const (
	groupRun     = "run"
	groupOperate = "operate"
)

var root = &cobra.Command{
	Use:   "runnel",
	Short: "Run LLM agents as a service, with warm MCP connections and runs that outlive their clients",
	Example: `  runnel demo                                  # see it work: no key, network or Redis
  runnel run --model openai/gpt-6-luna "Hi"    # one run, without a server
  runnel init && runnel serve                  # a service of your own`,
	SilenceErrors: true,
	SilenceUsage:  true,
}

// hurried ends at the second SIGINT or SIGTERM. The first ends the command's context, and the
// third ends the process.
var hurried, hurry = context.WithCancel(context.Background())

// Main runs the command in os.Args and returns its exit code. linkedVersion may be empty.
func Main(linkedVersion string) int {
	version = linkedVersion
	keepPrivate()
	ctx, interrupt := context.WithCancel(context.Background())
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	go func() {
		<-signals
		interrupt()
		<-signals
		hurry()
		signal.Stop(signals)
	}()

	root.Version = buildVersion()
	root.AddGroup(&cobra.Group{ID: groupRun, Title: "Run agents:"}, &cobra.Group{
		ID:    groupOperate,
		Title: "Set up and operate:",
	})
	addCompletion()
	checkUsage(root)
	cmd, err := root.ExecuteContextC(ctx)
	return report(ctx, cmd, err)
}
