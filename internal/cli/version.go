package cli

import (
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version is set by the linker.
var version string

func buildVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "(devel)" && info.Main.Version != "" {
		return info.Main.Version
	}
	return "dev"
}

func init() {
	cmd := &cobra.Command{
		Use: "version", Short: "Print the version", Example: "  runnel version --json", Args: cobra.NoArgs,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		platform := runtime.GOOS + "/" + runtime.GOARCH
		if *asJSON {
			return printJSON(map[string]string{
				"version":  buildVersion(),
				"go":       runtime.Version(),
				"platform": platform,
			})
		}
		stdout.Printf("runnel %s (%s, %s)\n", buildVersion(), runtime.Version(), platform)
		return nil
	}
	root.AddCommand(cmd)
}
