package harness

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/base/proc"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/anthropic"
	"github.com/runnel-dev/runnel/internal/model/schema"
	"github.com/runnel-dev/runnel/internal/model/wire"
)

var claude = &cli{
	title: "Claude Code", npm: "@anthropic-ai/claude-code", version: "2.1.358", protocol: "anthropic",
	// These are all the tools that it has when started with --bare.
	builtins:  map[string][]string{"Bash": {"Bash"}, "Edit": {"Edit"}, "Read": {"Read"}},
	rules:     wire.Rules{ErrorFlag: true, Takes: anthropic.Takes, ResultTakes: wire.IsImage},
	tools:     &toolFormat{dialect: schema.Anthropic, rename: func(alias string) string { return alias }},
	needsTool: true,
	callID:    "claudecode/toolUseId",
	prepare:   prepareClaude,
	drive:     driveClaude,
}

var claudeEnv = []string{
	"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1", "DISABLE_TELEMETRY=1", "DISABLE_AUTOUPDATER=1",
	// The CLI's retries, timeouts and compaction are off, because the worker does all three.
	"CLAUDE_CODE_MAX_RETRIES=0", "CLAUDE_CODE_DISABLE_NONSTREAMING_FALLBACK=1",
	"API_TIMEOUT_MS=" + strconv.Itoa(noTimeoutSeconds*1000), "API_FORCE_IDLE_TIMEOUT=0",
	"CLAUDE_ENABLE_STREAM_WATCHDOG=0",
	"MCP_TIMEOUT=" + strconv.Itoa(noTimeoutSeconds*1000), "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS=1",
	"DISABLE_COMPACT=1", "CLAUDE_CODE_BLOCKING_LIMIT_OVERRIDE=1000000000", "MAX_MCP_OUTPUT_TOKENS=1000000",
	// The model gets every tool with its whole description, and the CLI attaches no file that a prompt names.
	"ENABLE_TOOL_SEARCH=false", "CLAUDE_CODE_MAX_MCP_DESCRIPTION_LENGTH=1000000", "CLAUDE_CODE_DISABLE_ATTACHMENTS=1",
}

func prepareClaude(_ context.Context, l *launch) (args, env []string, err error) {
	servers := object{}
	if l.hasTools {
		servers[serverName] = object{
			"type": "http", "url": l.url + "/mcp", "headers": object{"Authorization": "Bearer " + l.token},
			"timeout": noTimeoutSeconds * 1000, "alwaysLoad": true,
		}
	}
	var builtins []string
	for _, entry := range l.BuiltinTools {
		builtins = append(builtins, builtinName(entry))
	}
	// Values follow "=", so that none can pass for a flag.
	args = []string{
		"--print", "--bare", "--verbose", "--input-format=stream-json", "--output-format=stream-json",
		"--no-session-persistence",
		"--setting-sources=", "--disable-slash-commands", "--strict-mcp-config", "--permission-mode=dontAsk",
		"--tools=" + strings.Join(builtins, ","),
		"--allowedTools=" + strings.Join(append([]string{namespace}, l.BuiltinTools...), ","),
		"--model=" + l.model, "--system-prompt-file=" + l.home + "/system.txt", "--mcp-config=" + l.home + "/mcp.json",
	}
	env = append(slices.Clone(claudeEnv), "ANTHROPIC_BASE_URL="+l.url, "ANTHROPIC_API_KEY="+l.token,
		"CLAUDE_CODE_TMPDIR="+l.home+"/tmp")
	switch l.reasoning {
	case "":
	case "off":
		env = append(env, "MAX_THINKING_TOKENS=0")
	default:
		args = append(args, "--effort="+strings.Replace(l.reasoning, "minimal", "low", 1))
	}

	history, prompt := splitPrompt(l.messages)
	if len(history) > 0 {
		args = append(args, "--resume="+l.home+"/history.jsonl")
	}
	if prompt == nil {
		env = append(env, "CLAUDE_CODE_RESUME_INTERRUPTED_TURN=1")
	}
	return args, env, errors.Join(
		os.WriteFile(l.home+"/system.txt", []byte(l.system), 0o600),
		os.WriteFile(l.home+"/mcp.json", jsonLines(object{"mcpServers": servers}), 0o600),
		os.WriteFile(l.home+"/history.jsonl", claudeTranscript(l.model, history), 0o600),
	)
}

// splitPrompt splits off the last message if it is the user's. Otherwise prompt is nil, and the new
// process starts at a tool's result. Claude Code then also shows the model "Continue from where you left off."
func splitPrompt(messages []model.Message) (history []model.Message, prompt *model.Message) {
	if last := len(messages) - 1; messages[last].Role == model.User {
		return messages[:last], &messages[last]
	}
	return messages, nil
}

// claudeTranscript writes messages as Claude Code saves a session: a chain of entries, one a line.
func claudeTranscript(modelName string, messages []model.Message) (lines []byte) {
	session := uuid.NewString()
	now := time.Now().UTC().Format("2006-01-02T15:04:05.000Z")
	var parent any
	for i := range messages {
		id := uuid.NewString()
		message := object{"role": "user", "content": claudeContent(&messages[i])}
		if messages[i].Role == model.Assistant {
			message["role"] = "assistant"
			message["type"] = "message"
			message["id"] = "msg_" + id
			message["model"] = modelName
		}
		lines = append(lines, jsonLines(object{
			"type": message["role"], "message": message, "uuid": id, "parentUuid": parent, "sessionId": session,
			"timestamp": now,
		})...)
		parent = id
	}
	return lines
}

func claudeContent(m *model.Message) (blocks []object) {
	for _, media := range m.Media {
		block := object{
			"type":   "image",
			"source": object{"type": "base64", "media_type": media.Type, "data": media.Data},
		}
		if wire.IsPDF(media) {
			block["type"] = "document"
			block["title"] = cmp.Or(media.Name, "document.pdf")
		}
		blocks = append(blocks, block)
	}
	if m.Text != "" {
		blocks = append(blocks, object{"type": "text", "text": m.Text})
	}
	for _, call := range m.Calls {
		blocks = append(blocks, object{
			"type":  "tool_use",
			"id":    call.ID,
			"name":  namespace + "__" + call.Name,
			"input": json.RawMessage(call.Arguments),
		})
	}
	if m.Role == model.ToolResult {
		return []object{{"type": "tool_result", "tool_use_id": m.CallID, "is_error": m.IsError, "content": blocks}}
	}
	return blocks
}

// driveClaude writes the user's message to Claude Code, if there is one, and reads its events until the result.
func driveClaude(l *launch, child *proc.Process) error {
	go func() {
		if _, prompt := splitPrompt(l.messages); prompt != nil {
			// client_composed keeps the text literal: without it, /clear is a command and @path a file.
			line := object{
				"type":            "user",
				"client_composed": true,
				"message":         object{"role": "user", "content": claudeContent(prompt)},
			}
			_, _ = child.Stdin.Write(jsonLines(line)) // if the CLI has gone, its exit reports that
		}
		_ = child.Stdin.Close()
	}()
	return readEvents(child.Stdout, func(event gjson.Result) (bool, error) {
		switch kind := event.Get("type").Str; {
		case kind == "system" && event.Get("subtype").Str == "init":
			return false, checkClaudeTools(l, event.Get("tools").Array())
		case kind == "result" && event.Get("is_error").Bool():
			return true, fmt.Errorf("failed: %.1000s", cmp.Or(event.Get("result").Str, event.Get("errors").Raw))
		default:
			return kind == "result", nil
		}
	})
}

// checkClaudeTools checks that Claude Code offers the model the bridge's tools, and no built-in tool that the agent
// does not allow. The flags should ensure both, but Claude Code does not complain when a flag has no effect.
func checkClaudeTools(l *launch, offered []gjson.Result) error {
	bridged := false
	for _, tool := range offered {
		allows := func(entry string) bool { return builtinName(entry) == tool.Str }
		if strings.HasPrefix(tool.Str, namespace+"__") {
			bridged = true
		} else if !slices.ContainsFunc(l.BuiltinTools, allows) {
			return fmt.Errorf("offers the tool %s, which builtin_tools does not allow", tool.Str)
		}
	}
	if l.hasTools && !bridged {
		return errNoTools
	}
	return nil
}
