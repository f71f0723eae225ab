package harness

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"text/template"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/base/proc"
	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/schema"
	"github.com/runnel-dev/runnel/internal/model/wire"
)

var codex = &cli{
	title: "Codex", npm: "@openai/codex", version: "0.177.4", protocol: "openai-responses",
	builtins: map[string][]string{
		"shell": {"exec_command", "write_stdin"}, "view_image": {"view_image"},
		"apply_patch": {}, "web_search": {}, // not functions, so their calls never reach the engine
	},
	rules:   wire.Rules{AnyCallID: true, Takes: wire.IsImage, ResultTakes: wire.IsImage},
	tools:   &toolFormat{dialect: schema.OpenAI, rename: codexName},
	callID:  "callId",
	prepare: prepareCodex,
	drive:   driveCodex,
}

// codexName renames a tool as Codex would, so that Codex leaves the listed name alone.
func codexName(alias string) string { return strings.ReplaceAll(alias, "-", "_") }

//go:embed codex.toml
var codexTOML string

// codexConfig writes Codex's config.toml. Its function q quotes a string as JSON, which is valid TOML too.
var codexConfig = template.Must(template.New("").Funcs(template.FuncMap{
	"q": rawjson.Quote,
}).Parse(codexTOML))

func prepareCodex(ctx context.Context, l *launch) (args, env []string, err error) {
	catalog, err := codexCatalog(ctx, l)
	if err != nil {
		return nil, nil, err
	}
	uses := map[string]bool{"shell": false, "view_image": false}
	for _, tool := range l.BuiltinTools {
		uses[tool] = true
	}
	dir := l.home + "/.codex"
	var config bytes.Buffer
	err = codexConfig.Execute(&config, object{
		"Model":     l.model,
		"Catalog":   dir + "/catalog.json",
		"Dir":       l.dir,
		"URL":       l.url,
		"HasTools":  l.hasTools,
		"Sandbox":   cmp.Or(l.Sandbox, "read-only"),
		"Uses":      uses,
		"UsesAny":   len(l.BuiltinTools) > 0,
		"NoTimeout": noTimeoutSeconds,
	})
	if err != nil {
		return nil, nil, err
	}
	args = []string{"app-server", "--strict-config"}
	env = []string{"CODEX_HOME=" + dir, "RUNNEL_BRIDGE_TOKEN=" + l.token, "NO_COLOR=1"}
	return args, env, errors.Join(
		os.Mkdir(dir, 0o700),
		os.WriteFile(dir+"/config.toml", config.Bytes(), 0o600),
		os.WriteFile(dir+"/catalog.json", catalog, 0o600),
	)
}

// codexCatalog returns a catalog with an edited entry for the model. Codex's own entries would give the
// model a JavaScript tool that wraps all others, and a patch tool that no setting removes.
func codexCatalog(ctx context.Context, l *launch) ([]byte, error) {
	bundled, err := l.program.output(ctx, "debug", "models", "--bundled")
	if err != nil {
		return nil, err
	}
	changes := object{
		"slug": l.model, "tool_mode": "direct", "supports_search_tool": false,
		"experimental_supported_tools": []string{},
		"multi_agent_version":          nil, "upgrade": nil,
		// Without a window Codex never compacts the conversation. The worker trims it instead.
		"context_window": nil, "max_context_window": nil, "auto_compact_token_limit": nil,
	}
	if !slices.Contains(l.BuiltinTools, "apply_patch") {
		changes["apply_patch_tool_type"] = nil
	}
	known := gjson.GetBytes(bundled, "models").Array()
	i := slices.IndexFunc(known, func(entry gjson.Result) bool { return entry.Get("slug").Str == l.model })
	if i < 0 {
		// A model that Codex does not know gets the first entry, without the protocol's optional features.
		i = 0
		changes["use_responses_lite"] = false
		changes["support_verbosity"] = false
		changes["default_reasoning_level"] = nil
	}
	var entry object
	if len(known) == 0 || json.Unmarshal([]byte(known[i].Raw), &entry) != nil || entry == nil {
		return nil, fmt.Errorf("its list of models is unexpected: %.200q", bundled)
	}
	maps.Copy(entry, changes)
	return jsonLines(object{"models": []object{entry}}), nil
}

// driveCodex speaks JSON-RPC to the app server. The whole conversation goes in as history, and the
// turn has no input. So Codex adds nothing to it, and looks for no $skill in it.
func driveCodex(l *launch, child *proc.Process) error {
	// Each method is called once, so its name serves as the request's ID. A failed write is ignored, because
	// the CLI's exit reports that it has gone.
	call := func(method string, params object) {
		_, _ = child.Stdin.Write(jsonLines(object{"id": method, "method": method, "params": params}))
	}
	var thread string
	call("initialize", object{"clientInfo": object{"name": serverName, "version": "1"}})
	return readEvents(child.Stdout, func(event gjson.Result) (bool, error) {
		id := event.Get("id")
		method := event.Get("method").Str
		switch {
		case method == "turn/completed":
			if turn := event.Get("params.turn"); turn.Get("status").Str != "completed" {
				return true, fmt.Errorf("failed: %.1000s",
					cmp.Or(turn.Get("error.message").Str, turn.Get("status").Str))
			}
			return true, nil
		case method != "" && id.Exists():
			return true, fmt.Errorf("asked for %s, which nobody is there to answer", method)
		case event.Get("error").Exists():
			return true, fmt.Errorf("refused %s: %.1000s", id.Str, event.Get("error.message").Str)
		case id.Str == "initialize":
			_, _ = child.Stdin.Write(jsonLines(object{"method": "initialized"}))
			call("thread/start", object{"ephemeral": true, "baseInstructions": l.system})
		case id.Str == "thread/start":
			thread = event.Get("result.thread.id").Str
			call("thread/inject_items", object{"threadId": thread, "items": codexItems(l.messages)})
		case id.Str == "thread/inject_items":
			params := object{"threadId": thread, "input": []object{}}
			if l.reasoning != "" {
				params["effort"] = wire.OpenAIEffort(l.reasoning)
			}
			call("turn/start", params)
		}
		return false, nil
	})
}

// codexItems writes messages as items of the Responses protocol.
func codexItems(messages []model.Message) (items []object) {
	for i := range messages {
		switch m := &messages[i]; m.Role {
		case model.User:
			items = append(items, object{"type": "message", "role": "user", "content": codexContent(m, "input_text")})
		case model.ToolResult:
			items = append(items, object{
				"type":    "function_call_output",
				"call_id": m.CallID,
				"output":  codexContent(m, "input_text"),
			})
		case model.Assistant:
			if m.Text != "" {
				items = append(items, object{
					"type":    "message",
					"role":    "assistant",
					"content": codexContent(m, "output_text"),
				})
			}
			for _, call := range m.Calls {
				items = append(items, object{
					"type": "function_call", "namespace": namespace, "name": codexName(call.Name), "call_id": call.ID,
					"arguments": call.Arguments,
				})
			}
		}
	}
	return items
}

func codexContent(m *model.Message, textType string) (parts []object) {
	if m.Text != "" {
		parts = append(parts, object{"type": textType, "text": m.Text})
	}
	for _, image := range m.Media {
		parts = append(parts, object{
			"type":      "input_image",
			"image_url": "data:" + image.Type + ";base64," + base64.StdEncoding.EncodeToString(image.Data),
		})
	}
	return parts
}
