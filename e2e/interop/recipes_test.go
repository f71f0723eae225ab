//go:build interop

package interop_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
)

// npmProject is a project in which `npx -y` finds the pinned servers and fetches nothing.
// server-memory is a copy, because by default it keeps its data beside its code.
func npmProject(t *testing.T) *e2etest.Project {
	t.Helper()
	p := e2etest.New(t, "")
	p.Write("package.json", "{}")
	p.Write(".npmrc", "offline=true\nupdate-notifier=false\n")
	installed := testkit.Interop(t, "node_modules")
	own := filepath.Join(p.Dir, "node_modules")
	const memory = "@modelcontextprotocol/server-memory"
	require.NoError(t, os.CopyFS(filepath.Join(own, memory), os.DirFS(filepath.Join(installed, memory))))
	require.NoError(t, os.Mkdir(filepath.Join(own, ".bin"), 0o700))
	require.NoError(t,
		os.Symlink(filepath.Join(own, memory, "dist", "index.js"), filepath.Join(own, ".bin", "mcp-server-memory")))
	for _, name := range []string{
		"@modelcontextprotocol/sdk", "zod", "@modelcontextprotocol/server-filesystem", ".bin/mcp-server-filesystem",
		"fetch-mcp", ".bin/fetch-mcp",
	} {
		require.NoError(t, os.Symlink(filepath.Join(installed, name), filepath.Join(own, name)))
	}
	return p.With("HOME=" + p.Dir)
}

const recipeChain = `{"id": "%[1]s-helper", "token_limit": 100000, "tasks": [
  {"id": "think", "handler": "chat_completion", "system_instruction": "These are at hand: {{hookservice:list}}",
   "execute_config": {"provider": "{{var:provider}}", "model": "{{var:model}}",
                      "hooks": ["%[1]s"], "pass_clients_tools": false},
   "transition": {"branches": [{"operator": "equals", "when": "tool-call", "goto": "act"},
                               {"operator": "default", "when": "", "goto": "end"}]}},
  {"id": "act", "handler": "execute_tool_calls", "input_var": "think",
   "transition": {"branches": [{"operator": "default", "when": "", "goto": "think"}]}}]}`

func ownRecipes() (commands []string) {
	for _, server := range [][2]string{
		{"filesystem", "@modelcontextprotocol/server-filesystem,$PWD"},
		{"memory", "@modelcontextprotocol/server-memory"}, {"fetch", "fetch-mcp"},
	} {
		commands = append(commands,
			fmt.Sprintf(`runnel mcp add %s --transport stdio --command npx --args "-y,%s"`, server[0], server[1]),
			fmt.Sprintf("cat > .contenox/chain-mcp-%s.json <<'END'\n%s\nEND",
				server[0], fmt.Sprintf(recipeChain, server[0])))
	}
	for _, run := range [][2]string{
		{"filesystem", "Which chains are here?"}, {"memory", "Remember that we are at 0.2.4."},
		{"memory", "Where are we?"}, {"fetch", "Read the page."},
	} {
		commands = append(commands,
			fmt.Sprintf("runnel run --chain .contenox/chain-mcp-%s.json --provider openai --model gpt-6-luna %q",
				run[0], run[1]))
	}
	return commands
}

// publishedRecipes are Contenox's own commands, with only the program's name changed, if
// RUNNEL_RECIPES names a copy of its page of MCP recipes.
func publishedRecipes(t *testing.T) (commands []string) {
	t.Helper()
	path := os.Getenv("RUNNEL_RECIPES")
	if path == "" {
		return nil
	}
	page, err := os.ReadFile(path)
	require.NoError(t, err)
	for _, command := range regexp.MustCompile(`(?m)^contenox (?:.*\\\n)+.*|^cat > (?s:.*?)\nEOF$`).
		FindAllString(string(page), -1) {
		commands = append(commands, regexp.MustCompile(`^contenox`).ReplaceAllString(command, "runnel"))
	}
	require.NotEmpty(t, commands, "%s holds no commands", path)
	return commands
}

// recipeModel uses whichever server it is given, and answers with the result. Whatever the prompt
// says, it fetches only the test's own page.
func recipeModel(t *testing.T, dir, page string) modeltest.Script {
	return func(_ context.Context, c modeltest.Conversation) modeltest.Reply {
		server, tool, _ := strings.Cut(c.ToolNames()[0], "__")
		last := c.ToolNames()[len(c.Tools)-1]
		if !strings.HasPrefix(last, server+"__") ||
			!strings.Contains(c.System, tool) || c.Model != "gpt-6-luna" {
			t.Errorf("the model %s was offered %v, with the instructions %q", c.Model, c.ToolNames(), c.System)
		}
		switch {
		case len(c.Results()) > 0:
			return modeltest.Say("Found: ", c.Last().Text)
		case server == "filesystem":
			return modeltest.Call("filesystem__list_directory",
				fmt.Sprintf(`{"path":%q}`, filepath.Join(dir, ".contenox")))
		case server == "fetch":
			return modeltest.Call("fetch__fetch_url", fmt.Sprintf(`{"url":%q}`, page))
		case strings.HasPrefix(c.Input(), "Remember"):
			return modeltest.Call("memory__create_entities",
				fmt.Sprintf(`{"entities":[{"name":"project","entityType":"fact","observations":[%q]}]}`, c.Input()))
		}
		return modeltest.Call("memory__search_nodes", `{"query":"project"}`)
	}
}

func TestInteropContenoxRecipes(t *testing.T) {
	t.Parallel()
	for name, commands := range map[string][]string{"own": ownRecipes(), "published": publishedRecipes(t)} {
		if commands == nil {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			page := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				_, _ = io.WriteString(w, "<html><body><p>Open from nine to five.</p></body></html>")
			}))
			t.Cleanup(page.Close)
			p := npmProject(t)
			p = p.With("OPENAI_BASE_URL="+modeltest.Start(t, recipeModel(t, p.Dir, page.URL)).URL,
				"OPENAI_API_KEY=test-key",
				"PATH="+filepath.Dir(e2etest.Binary(t))+":"+os.Getenv("PATH"))
			require.NoError(t, os.Mkdir(filepath.Join(p.Dir, ".contenox"), 0o700))

			var answers []string
			for _, command := range commands {
				output := e2etest.Launch(t, p.Program("/bin/sh", "-c", command)).Wait().OK()
				if strings.HasPrefix(command, "runnel run") {
					answers = append(answers, output)
				}
			}
			require.Len(t, answers, 4)
			for i, want := range []string{"[FILE] chain-mcp-memory.json", "0.2.4", "0.2.4", "Open from nine to five."} {
				require.Contains(t, answers[i], want)
			}
		})
	}
}
