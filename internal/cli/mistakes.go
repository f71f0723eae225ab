package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/runnel-dev/runnel/internal/config/document"
)

// This file finds the mistakes in a command line that cobra lets pass.

// refuseMistakes makes a command, and all below it, refuse empty flags and unknown subcommands.
// By itself, cobra answers an unknown subcommand with help and success.
func (inv *invocation) refuseMistakes(cmd *cobra.Command) {
	for _, sub := range cmd.Commands() {
		inv.refuseMistakes(sub)
	}
	run := cmd.RunE
	switch {
	case run != nil:
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			inv.accepted = true
			if err := refuseEmptyFlags(cmd); err != nil {
				return err
			}
			return run(cmd, args)
		}
	case cmd.HasParent() && !cmd.Runnable():
		cmd.RunE = runGroup
	}
}

// runGroup is the action of a command that only groups others. Any argument that reaches it names none of them.
func runGroup(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return cmd.Help()
	}
	var names []string
	for _, sub := range cmd.Commands() {
		names = append(names, sub.Name())
	}
	return usagef("unknown command %q (%s)", args[0], document.Hint(args[0], names))
}

// argsAsInUse accepts the arguments that a command's Use line names, such as "approve RUN [CALL]".
// Its error says which one is missing or unexpected.
func argsAsInUse(cmd *cobra.Command, args []string) error {
	names := strings.Fields(cmd.Use)[1:]
	switch {
	case len(args) < len(names) && !strings.HasPrefix(names[len(args)], "["):
		return fmt.Errorf("%s is missing", strings.TrimSuffix(names[len(args)], "..."))
	case len(args) > len(names) && !strings.Contains(cmd.Use, "..."):
		return fmt.Errorf("unexpected argument %q", args[len(names)])
	}
	return nil
}

// mayBeEmpty lists the flags for which the empty string is a value like any other.
var mayBeEmpty = []string{"args", "reason"}

// refuseEmptyFlags keeps an unset shell variable, as in --user "$USER_ID", from passing for a flag that was left
// out. That would lift a filter, drop a request ID, widen a key or pick another server or store.
func refuseEmptyFlags(cmd *cobra.Command) error {
	var err error
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if err == nil && isEmpty(flag.Value) && !slices.Contains(mayBeEmpty, flag.Name) {
			err = usagef("--%s cannot be empty", flag.Name)
		}
	})
	return err
}

func isEmpty(value pflag.Value) bool {
	if list, ok := value.(pflag.SliceValue); ok {
		return strings.Join(list.GetSlice(), "") == ""
	}
	return value.Type() == "string" && value.String() == ""
}
