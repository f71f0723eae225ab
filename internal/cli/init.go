package cli

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/config"
)

func init() {
	starter := &cobra.Command{
		Use: "init", Short: "Write a starter configuration",
		Example: "  runnel init\n  runnel init --config deploy/runnel.yaml",
		GroupID: groupOperate, Args: arguments,
	}
	path := configFlag(starter)
	starter.RunE = func(*cobra.Command, []string) error {
		if err := config.Init(*path); err != nil {
			return err
		}
		named := ""
		if *path != "" {
			named = " --config " + shellWord(*path)
		}
		stdout.Printf(`Wrote %[1]s. Set OPENAI_API_KEY, or name another model in that file. Then:

  runnel run%[2]s "What can you do?"

To give the agent tools, and to run it as a service:

  runnel mcp add%[2]s files -- npx -y @modelcontextprotocol/server-filesystem .
  runnel check%[2]s
  runnel serve%[2]s
`, cmp.Or(*path, config.DefaultPath), named)
		return nil
	}

	root.AddCommand(starter, &cobra.Command{
		Use: "schema", Short: "Print the JSON Schema of the configuration, for editors",
		Example: `  runnel schema > runnel.schema.json
  # then begin runnel.yaml with:  # yaml-language-server: $schema=runnel.schema.json`,
		GroupID: groupOperate, Args: arguments,
		RunE: func(*cobra.Command, []string) error {
			_, err := stdout.Write(config.Schema())
			return err
		},
	})
}
