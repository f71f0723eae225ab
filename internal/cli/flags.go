package cli

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// choiceFlag adds a flag that takes, and completes, one of a few words.
func choiceFlag(cmd *cobra.Command, name, initial, usage string, words ...string) *string {
	value := &choice{initial, words}
	cmd.Flags().Var(value, name, usage+": "+strings.Join(words, ", "))
	// The flag exists.
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
	return &value.word
}

type choice struct {
	word  string
	words []string
}

func (c *choice) String() string { return c.word }
func (c *choice) Type() string   { return "word" }

func (c *choice) Set(word string) error {
	if !slices.Contains(c.words, word) {
		return fmt.Errorf("choose among %s", strings.Join(c.words, ", "))
	}
	c.word = word
	return nil
}

// pairsFlag adds a flag of the form KEY=VALUE that may be repeated. Unlike pflag's own, it leaves
// commas and quotes in a value alone.
func pairsFlag(cmd *cobra.Command, name, usage string) map[string]string {
	value := pairs{}
	cmd.Flags().Var(value, name, usage+"; may be repeated")
	return value
}

type pairs map[string]string

func (pairs) String() string { return "" }
func (pairs) Type() string   { return "KEY=VALUE" }

func (p pairs) Set(pair string) error {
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

// budgetChoice is the flags PREFIXtokens and PREFIXusd.
type budgetChoice struct {
	tokens int64
	usd    float64
	given  func(name string) bool
}

func budgetFlags(cmd *cobra.Command, prefix string) *budgetChoice {
	b := &budgetChoice{given: func(name string) bool { return cmd.Flags().Changed(prefix + name) }}
	cmd.Flags().Int64Var(&b.tokens, prefix+"tokens", 0, "the most tokens to spend, input and output together")
	cmd.Flags().Float64Var(&b.usd, prefix+"usd", 0, "the most US dollars to spend; the models need prices")
	return b
}

// over returns a budget, which may be nil, with the limits that were given in place of its own.
// The API replaces a whole budget, and raising one limit must not lift the other.
func (b *budgetChoice) over(budget *runnelv1.Budget) *runnelv1.Budget {
	if b.given("tokens") {
		budget = &runnelv1.Budget{Tokens: b.tokens, CostUsd: budget.GetCostUsd()}
	}
	if b.given("usd") {
		budget = &runnelv1.Budget{Tokens: budget.GetTokens(), CostUsd: b.usd}
	}
	return budget
}

// enumNumber is the number of a choiceFlag's word in an enum of the API, or 0 for no word.
func enumNumber(values map[string]int32, prefix, word string) int32 {
	return values[prefix+strings.ToUpper(word)]
}

// arguments accepts what the command's Use names, such as "approve RUN [CALL]", and names what is missing.
func arguments(cmd *cobra.Command, args []string) error {
	names := strings.Fields(cmd.Use)[1:]
	switch {
	case len(args) < len(names) && !strings.HasPrefix(names[len(args)], "["):
		return fmt.Errorf("%s is missing", strings.TrimSuffix(names[len(args)], "..."))
	case len(args) > len(names) && !strings.Contains(cmd.Use, "..."):
		return fmt.Errorf("unexpected argument %q", args[len(names)])
	}
	return nil
}

// refuseEmptyFlags keeps an unset shell variable from passing for a flag that was left out. That
// would lift a filter, drop a request ID, widen a key or pick another server or store.
func refuseEmptyFlags(cmd *cobra.Command) error {
	for _, flag := range collect(cmd.Flags().Visit) {
		empty := flag.Value.Type() == "string" && flag.Value.String() == ""
		if list, ok := flag.Value.(interface{ GetSlice() []string }); ok {
			empty = strings.Join(list.GetSlice(), "") == ""
		}
		if empty && !slices.Contains(mayBeEmpty, flag.Name) {
			return usagef("--%s cannot be empty", flag.Name)
		}
	}
	return nil
}

// mayBeEmpty are the flags for which nothing is a value like any other.
var mayBeEmpty = []string{"args", "reason"}

func collect[T any](visit func(func(T))) (all []T) {
	visit(func(item T) { all = append(all, item) })
	return all
}

func retryFlag(cmd *cobra.Command, patience *time.Duration) {
	cmd.Flags().DurationVar(patience, "retry-for", 10*time.Minute,
		"how long to keep trying a server that has gone away")
}
