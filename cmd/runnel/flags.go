package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// choiceFlag adds a flag that takes, and completes, one of a few words.
func choiceFlag(cmd *cobra.Command, name, initial, usage string, words ...string) *string {
	value := &choice{initial, words}
	cmd.Flags().Var(value, name, usage+": "+strings.Join(words, ", "))
	_ = cmd.RegisterFlagCompletionFunc(name, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)) // the flag exists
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
