package cli

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file holds the kinds of flag that several commands share.

// choiceFlag adds a flag that takes, and completes, one of a few words.
func choiceFlag(cmd *cobra.Command, name, initial, usage string, words ...string) *string {
	value := &choiceValue{word: initial, words: words}
	cmd.Flags().Var(value, name, usage+": "+strings.Join(words, ", "))
	complete := cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
	_ = cmd.RegisterFlagCompletionFunc(name, complete) // it fails only for an unknown flag
	return &value.word
}

type choiceValue struct {
	word  string
	words []string
}

func (c *choiceValue) String() string { return c.word }
func (c *choiceValue) Type() string   { return "word" }

func (c *choiceValue) Set(word string) error {
	if !slices.Contains(c.words, word) {
		return fmt.Errorf("choose among %s", strings.Join(c.words, ", "))
	}
	c.word = word
	return nil
}

// enumNumber returns the number that a choiceFlag's word has in an enum of the API, or 0 for the empty word.
func enumNumber(values map[string]int32, prefix, word string) int32 {
	return values[prefix+strings.ToUpper(word)]
}

// pairsFlag adds a flag of the form KEY=VALUE that may be repeated. Unlike pflag's own, it leaves
// commas and quotes in a value alone.
func pairsFlag(cmd *cobra.Command, name, usage string) map[string]string {
	value := pairsValue{}
	cmd.Flags().Var(value, name, usage+"; may be repeated")
	return value
}

type pairsValue map[string]string

func (pairsValue) String() string { return "" }
func (pairsValue) Type() string   { return "KEY=VALUE" }

func (p pairsValue) Set(pair string) error {
	key, value, ok := strings.Cut(pair, "=")
	if !ok || key == "" {
		return fmt.Errorf("write it as %s", p.Type())
	}
	if _, repeated := p[key]; repeated {
		return fmt.Errorf("%s is given twice", key)
	}
	p[key] = value
	return nil
}

// budgetFlags are two flags with a common prefix, such as --budget-tokens and --budget-usd.
type budgetFlags struct {
	cmd    *cobra.Command
	prefix string
	tokens int64
	usd    float64
}

func addBudgetFlags(cmd *cobra.Command, prefix string) *budgetFlags {
	b := &budgetFlags{cmd: cmd, prefix: prefix}
	cmd.Flags().Int64Var(&b.tokens, prefix+"tokens", 0, "the most tokens to spend, input and output together")
	cmd.Flags().Float64Var(&b.usd, prefix+"usd", 0, "the most US dollars to spend; the models need prices")
	return b
}

// applyTo returns a budget with the limits that the flags give, and otherwise those of current, which may be nil.
// The API replaces a budget as a whole, so a limit that is to stay must be sent again.
func (b *budgetFlags) applyTo(current *runnelv1.Budget) *runnelv1.Budget {
	budget := current
	if b.cmd.Flags().Changed(b.prefix + "tokens") {
		budget = &runnelv1.Budget{Tokens: b.tokens, CostUsd: budget.GetCostUsd()}
	}
	if b.cmd.Flags().Changed(b.prefix + "usd") {
		budget = &runnelv1.Budget{Tokens: budget.GetTokens(), CostUsd: b.usd}
	}
	return budget
}

// jsonFlag adds --json to a command and its subcommands.
func jsonFlag(cmd *cobra.Command) *bool {
	return cmd.PersistentFlags().Bool("json", false, "print JSON, one object a line")
}

// configFlag adds --config to a command and its subcommands. Its value is empty for config.DefaultPath.
func configFlag(cmd *cobra.Command) *string {
	path := cmd.PersistentFlags().StringP("config", "c", "", "the configuration `file` (default ./runnel.yaml)")
	_ = cmd.MarkPersistentFlagFilename("config", "yaml", "yml", "json") // it fails only for an unknown flag
	return path
}

// agentFlag adds --agent, which completes the agents' names.
func (inv *invocation) agentFlag(cmd *cobra.Command, name *string, usage string) {
	cmd.Flags().StringVarP(name, "agent", "a", "", usage)
	_ = cmd.RegisterFlagCompletionFunc("agent", inv.completeAgents) // it fails only for an unknown flag
}

// retryFlag adds --retry-for.
func retryFlag(cmd *cobra.Command, patience *time.Duration) {
	const usage = "how long to keep trying a server that has gone away"
	cmd.Flags().DurationVar(patience, "retry-for", 10*time.Minute, usage)
}

// limitFlag adds --limit to a command that lists things.
func limitFlag(cmd *cobra.Command) *uint {
	return cmd.Flags().Uint("limit", 50, "print at most this many; 0 is all")
}
