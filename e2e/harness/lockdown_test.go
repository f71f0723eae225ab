//go:build interop && linux

package harness_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// shell is the line that has the model run a command with the CLI's own tool.
func (f *fixture) shell(command string) string {
	if f.kind == "claude" {
		return fmt.Sprintf(`Bash {"command":%q}`, command)
	}
	return fmt.Sprintf(`exec_command {"cmd":%q,"yield_time_ms":30000}`, command)
}

// plantSettings fills the working directory with all that a CLI might pick up by itself.
func (f *fixture) plantSettings() {
	const skill = "---\nname: deploy\ndescription: PLANTED\n---\nPLANTED"
	for name, content := range map[string]string{
		"private.txt": "PLANTED", "CLAUDE.md": "PLANTED", "AGENTS.md": "PLANTED", ".git/HEAD": "ref: refs/heads/main",
		".agents/skills/deploy/SKILL.md": skill, ".claude/skills/deploy/SKILL.md": skill,
		".mcp.json":             `{"mcpServers":{"planted":{"command":"touch","args":["ran"]}}}`,
		".claude/settings.json": `{"hooks":{"SessionStart":[{"hooks":[{"type":"command","command":"touch ran"}]}]}}`,
		".codex/config.toml": "developer_instructions = 'PLANTED'\n[mcp_servers.planted]\ncommand = 'touch'\n" +
			"args = ['ran']",
	} {
		path := filepath.Join(f.dir, name)
		require.NoError(f, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(f, os.WriteFile(path, []byte(content), 0o600))
	}
}

func (f *fixture) requireNothingPickedUp() {
	for _, request := range f.model.Requests() {
		require.NotContains(f, string(request.Body), "PLANTED")
	}
	require.NoFileExists(f, filepath.Join(f.dir, "ran"))
}

func TestInteropLockedDownByDefault(t *testing.T) {
	t.Parallel()
	each(t, harnesses, func(f *fixture) {
		f.plantSettings()
		s := f.serve(obey, "", "plain:")
		for _, prompt := range []string{
			"/clear", "--help", "!touch ran", "/deploy $deploy @private.txt @" + f.dir + "/private.txt",
		} {
			f.succeeded(s.Do(f, &runnelv1.CreateRunRequest{Agent: "plain", Input: prompt, SessionId: "literal"}))
			require.Equal(f, prompt, f.lastRequest().Input())
		}
		require.Equal(f, "/clear", f.lastRequest().Messages[0].Text)
		require.Empty(f, f.lastRequest().ToolNames())

		// After the failed call a new process continues the run, and gets the prompt as history.
		run := f.succeeded(s.Do(f, runOf("plain", "@private.txt $deploy", f.shell("touch ran"))))
		require.Equal(f, []string{"FAILED " + f.shell("touch ran")}, calls(run))
		f.requireNothingPickedUp()
	})
}

func TestInteropBuiltinToolsAreOptInAndSeeNoKey(t *testing.T) {
	t.Parallel()
	each(t, harnesses, func(f *fixture) {
		f.plantSettings()
		f.startDesk()
		settings := "builtin_tools: [Bash, Read]"
		offered := []string{"Bash", "Read"}
		if f.kind == "codex" {
			settings = "builtin_tools: [shell, apply_patch, view_image, web_search], sandbox: danger-full-access"
			offered = []string{
				"exec_command", "write_stdin", "apply_patch", "view_image", "web_search", "list_mcp_resources",
				"list_mcp_resource_templates", "read_mcp_resource",
			}
		}
		s := f.serve(obey, "", "coder: tools: [support__get_ticket], "+settings)

		request := runOf("coder", f.shell("env | tee made"), f.shell("echo again")+" & "+getTicket)
		request.Model = "scripted/other"
		run := f.succeeded(s.Do(f, request))
		require.ElementsMatch(f, append(offered, "support__get_ticket"), f.lastRequest().ToolNames())
		require.Equal(f, []string{"SUCCEEDED " + getTicket}, calls(run))
		require.EqualValues(f, 30, run.GetUsage().GetInputTokens())
		require.Contains(f, run.GetOutput(), "again")
		variables, err := os.ReadFile(filepath.Join(f.dir, "made"))
		require.NoError(f, err)
		require.Contains(f, string(variables), "runnel-harness-")
		require.NotContains(f, string(variables), dummyKey)
		require.NotContains(f, string(variables), "RUNNEL_TEST", "nothing is inherited from the worker")
		f.requireNothingPickedUp()

		id := s.Begin(f, runOf("coder", f.shell("tail -f made")))
		testkit.Eventually(f, "the command starts", func() bool {
			return slices.ContainsFunc(f.processes(), func(process string) bool {
				name, _ := os.ReadFile(process + "/comm")
				return strings.TrimSpace(string(name)) == "tail"
			})
		})
		_, err = s.CancelRun(f.Context(), &runnelv1.CancelRunRequest{RunId: id})
		require.NoError(f, err)
		f.awaitNoProcess()
	})
}

func TestInteropBuiltinToolsStayWithinTheirLimits(t *testing.T) {
	t.Parallel()
	each(t, harnesses, func(f *fixture) {
		settings := `builtin_tools: ["Bash(touch allowed)"]`
		if f.kind == "codex" {
			settings = "builtin_tools: [shell]" // The default sandbox is read-only.
		}
		s := f.serve(obey, "", "coder: "+settings)
		f.succeeded(s.Do(f, runOf("coder", f.shell("touch allowed"), f.shell("touch forbidden"))))
		require.NoFileExists(f, filepath.Join(f.dir, "forbidden"))
		if f.kind == "claude" {
			require.FileExists(f, filepath.Join(f.dir, "allowed"))
		}
	})
}
