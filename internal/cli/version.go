package cli

import (
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// buildVersion returns the version that the linker set, or else the one that `go install` recorded.
func buildVersion(linked string) string {
	if linked != "" {
		return linked
	}
	info, ok := debug.ReadBuildInfo()
	if !ok || info.Main.Version == "(devel)" || info.Main.Version == "" {
		return "dev"
	}
	return info.Main.Version
}

func (inv *invocation) versionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  runnel version --json",
		Args:    cobra.NoArgs,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		version := inv.process.Version
		platform := runtime.GOOS + "/" + runtime.GOARCH
		described := map[string]string{"version": version, "go": runtime.Version(), "platform": platform}
		return inv.printOutcome(*asJSON, described, "runnel %s (%s, %s)", version, runtime.Version(), platform)
	}
	return cmd
}
