// Package harness runs Claude Code or Codex as an agent's engine.
package harness

import (
	"strings"

	"github.com/runnel-dev/runnel/internal/proc"
)

type cli struct {
	title, npm, version, protocol string
	builtins                      map[string][]string
}

var clis = map[string]*cli{
	"claude": {"Claude Code", "@anthropic-ai/claude-code", "2.1.358", "anthropic", map[string][]string{"Bash": {"Bash"}, "Read": {"Read"}, "Edit": {"Edit"}}},
	"codex":  {"Codex", "@openai/codex", "0.177.4", "openai-responses", map[string][]string{"shell": {"exec_command"}}},
}

func builtinName(tool string) string {
	name, _, _ := strings.Cut(tool, "(")
	return name
}

func environ(home string, _ map[string]string) []string {
	return proc.Environ(map[string]string{"HOME": home})
}
