package cli

import (
	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/config"
)

// afterInit is a format for the file's name and the --config flag that names it.
const afterInit = `Wrote %[1]s. Set OPENAI_API_KEY, or name another model in that file. Then:

  runnel run%[2]s "What can you do?"

To give the agent tools, and to run it as a service:

  runnel mcp add%[2]s files -- npx -y @modelcontextprotocol/server-filesystem .
  runnel check%[2]s
  runnel serve%[2]s
`

func (inv *invocation) initCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "init",
		Short:   "Write a starter configuration",
		Example: "  runnel init\n  runnel init --config deploy/runnel.yaml",
		GroupID: groupOperate,
		Args:    argsAsInUse,
	}
	path := configFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		if err := config.Init(*path); err != nil {
			return err
		}
		flag := ""
		if *path != "" {
			flag = " --config " + shellWord(*path)
		}
		inv.stdout.Printf(afterInit, configName(*path), flag)
		return nil
	}
	return cmd
}

func (inv *invocation) schemaCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "schema",
		Short: "Print the JSON Schema of the configuration, for editors",
		Example: `  runnel schema > runnel.schema.json
  # then begin runnel.yaml with:  # yaml-language-server: $schema=runnel.schema.json`,
		GroupID: groupOperate,
		Args:    argsAsInUse,
		RunE: func(*cobra.Command, []string) error {
			_, err := inv.stdout.Write(config.Schema())
			return err
		},
	}
}
