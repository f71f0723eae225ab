package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/service/auth"
)

func init() {
	cmd := &cobra.Command{
		Use:   "keys",
		Short: "Create, list and revoke API keys",
		Long: `Create, list and revoke API keys.

These commands edit the configuration, which holds only each key's hash.
A running server takes the change on SIGHUP. The first key turns authentication
on, and that needs a restart.`,
		Example: `  runnel keys create shop --tenant acme
  runnel keys list
  runnel keys revoke shop`,
		GroupID: groupOperate,
	}
	path := configFlag(cmd)
	cmd.AddCommand(createKeyCommand(path), listKeysCommand(path), revokeKeyCommand(path))
	root.AddCommand(cmd)
}

func createKeyCommand(path *string) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Make a key and print it, once",
		Example: `  export RUNNEL_API_KEY=$(runnel keys create me --scopes admin)
  runnel keys create shop --tenant acme
  runnel keys create reviewer --tenant acme --scopes read,approve`,
		Args: arguments,
	}
	var entry config.APIKey
	flags, asJSON := cmd.Flags(), jsonFlag(cmd)
	flags.StringSliceVar(&entry.Scopes, "scopes", []string{config.ScopeRun, config.ScopeRead},
		"what the key may do: a `list` of run, read, approve and admin")
	flags.StringVar(&entry.Tenant, "tenant", "", "the `tenant` that it acts for (default \"default\")")
	flags.StringVar(&entry.User, "user", "", "confine it to this end `user`")

	cmd.RunE = func(_ *cobra.Command, args []string) error {
		entry.Name = args[0]
		if !config.ValidName(entry.Name) {
			return usagef("a key's name must be %s", config.NameRule)
		}
		if entry.Tenant != "" && !config.ValidName(entry.Tenant) {
			return usagef("--tenant must be %s", config.NameRule)
		}
		user := entry.User
		entry.User = strings.ReplaceAll(user, "${", "$${") // the file would read it as a variable
		var key string
		key, entry.Hash = auth.NewKey()
		err := config.AddAPIKey(*path, entry)
		if config.LacksScope(err) {
			return fmt.Errorf("%w\nAdd \"scope: user\" or \"scope: shared\" to each of those servers in the file, "+
				"then create the key", err)
		} else if err != nil {
			return err
		}
		if *asJSON {
			described := describeKey(entry)
			described["key"], described["user"] = key, user
			err = printJSON(described)
		} else {
			stdout.Printf("%s\n", key)
		}
		if err = cmp.Or(err, stdout.Err()); err != nil {
			return errors.Join(err, config.RevokeAPIKey(*path, entry.Name)) // nobody has it
		}
		notice("Added %q to %s. Keep the key: it cannot be shown again.\n"+
			"Send a running server SIGHUP, or restart it if this is its first key.", entry.Name,
			cmp.Or(*path, config.DefaultPath))
		return nil
	}
	return cmd
}

func describeKey(key config.APIKey) map[string]any {
	return map[string]any{
		"name": key.Name, "tenant": cmp.Or(key.Tenant, config.DefaultTenant), "user": key.User, "scopes": key.Scopes,
	}
}

func listKeysCommand(path *string) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the keys", Example: "  runnel keys list --json", Args: arguments}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		cfg, err := config.Load(*path, config.Options{Needs: config.NeedNone})
		if err != nil {
			return err
		}
		if *asJSON {
			for _, key := range cfg.Auth.APIKeys {
				if err := printJSON(describeKey(key)); err != nil {
					return err
				}
			}
			return nil
		}
		table := newTable("NAME", "TENANT", "USER", "SCOPES")
		for _, key := range cfg.Auth.APIKeys {
			table.Row(key.Name, key.Tenant, key.User, strings.Join(key.Scopes, ","))
		}
		return table.Flush()
	}
	return cmd
}

func revokeKeyCommand(path *string) *cobra.Command {
	return &cobra.Command{
		Use:     "revoke NAME",
		Short:   "Remove a key",
		Example: "  runnel keys revoke shop",
		Args:    arguments,
		RunE: func(_ *cobra.Command, args []string) error {
			if err := config.RevokeAPIKey(*path, args[0]); err != nil {
				return err
			}
			notice("Removed %q from %s. A running server accepts it until it gets SIGHUP.",
				args[0], cmp.Or(*path, config.DefaultPath))
			return nil
		},
	}
}
