package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/base/names"
	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/service"
	"github.com/runnel-dev/runnel/internal/service/auth"
)

// keysCommands builds the subcommands of `runnel keys`, and holds the flag that they share.
type keysCommands struct {
	*invocation
	configPath *string
}

func (inv *invocation) keysCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "keys",
		Short: "Create, list and revoke API keys",
		Long: `Create, list and revoke API keys.

These commands edit the configuration, which holds only each key's hash.
A running server loads the change on SIGHUP. The first key turns authentication
on, and that needs a restart.`,
		Example: `  runnel keys create shop --tenant acme
  runnel keys list
  runnel keys revoke shop`,
		GroupID: groupOperate,
	}
	k := keysCommands{inv, configFlag(cmd)}
	cmd.AddCommand(k.create(), k.list(), k.revoke())
	return cmd
}

func (k keysCommands) create() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Make a key and print it, once",
		Example: `  export RUNNEL_API_KEY=$(runnel keys create me --scopes admin)
  runnel keys create shop --tenant acme
  runnel keys create reviewer --tenant acme --scopes read,approve`,
		Args: argsAsInUse,
	}
	var entry config.APIKey
	asJSON := jsonFlag(cmd)
	flags := cmd.Flags()
	flags.StringSliceVar(&entry.Scopes, "scopes", []string{service.ScopeRun, service.ScopeRead},
		"what the key may do: a `list` of run, read, approve and admin")
	flags.StringVar(&entry.Tenant, "tenant", "", "the `tenant` that it acts for (default \"default\")")
	flags.StringVar(&entry.User, "user", "", "confine it to this end `user`")

	cmd.RunE = func(_ *cobra.Command, args []string) error {
		entry.Name = args[0]
		if !names.Valid(entry.Name) {
			return usagef("a key's name must be %s", names.Rule)
		}
		if entry.Tenant != "" && !names.Valid(entry.Tenant) {
			return usagef("--tenant must be %s", names.Rule)
		}
		key, err := k.addKey(entry)
		if err != nil {
			return err
		}
		described := describeKey(entry)
		described["key"] = key
		err = cmp.Or(k.printOutcome(*asJSON, described, "%s", key), k.stdout.Err())
		if err != nil {
			// Nobody has seen the key, and it cannot be shown again, so it is taken out of the file.
			return errors.Join(err, config.RevokeAPIKey(*k.configPath, entry.Name))
		}
		k.notice("Added %q to %s. Keep the key: it cannot be shown again.", entry.Name, configName(*k.configPath))
		k.notice("Send a running server SIGHUP, or restart it if this is its first key.")
		return nil
	}
	return cmd
}

// addKey makes a key, adds the entry with its hash to the configuration, and returns the key.
func (k keysCommands) addKey(entry config.APIKey) (string, error) {
	key, hash := auth.NewKey()
	entry.Hash = hash
	entry.User = strings.ReplaceAll(entry.User, "${", "$${") // unescaped, it would be read as a variable
	err := config.AddAPIKey(*k.configPath, entry)
	if config.LacksScope(err) {
		const remedy = `Add "scope: user" or "scope: shared" to each of those servers in the file, then create the key`
		return "", fmt.Errorf("%w\n%s", err, remedy)
	}
	return key, err
}

// describeKey returns what --json prints of a key's entry.
func describeKey(key config.APIKey) map[string]any {
	return map[string]any{
		"name":   key.Name,
		"tenant": cmp.Or(key.Tenant, service.DefaultTenant),
		"user":   key.User,
		"scopes": key.Scopes,
	}
}

func (k keysCommands) list() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the keys",
		Example: "  runnel keys list --json",
		Args:    argsAsInUse,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		cfg, err := k.loadConfig(*k.configPath, config.NeedNone)
		if err != nil {
			return err
		}
		if *asJSON {
			for _, key := range cfg.Auth.APIKeys {
				if err := k.printJSON(describeKey(key)); err != nil {
					return err
				}
			}
			return nil
		}
		table := k.stdout.NewTable("NAME", "TENANT", "USER", "SCOPES")
		for _, key := range cfg.Auth.APIKeys {
			table.Row(key.Name, key.Tenant, key.User, strings.Join(key.Scopes, ","))
		}
		return table.Flush()
	}
	return cmd
}

func (k keysCommands) revoke() *cobra.Command {
	return &cobra.Command{
		Use:     "revoke NAME",
		Short:   "Remove a key",
		Example: "  runnel keys revoke shop",
		Args:    argsAsInUse,
		RunE: func(_ *cobra.Command, args []string) error {
			if err := config.RevokeAPIKey(*k.configPath, args[0]); err != nil {
				return err
			}
			k.notice("Removed %q from %s. A running server accepts it until it gets SIGHUP.",
				args[0], configName(*k.configPath))
			return nil
		},
	}
}
