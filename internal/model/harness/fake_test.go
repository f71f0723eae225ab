package harness_test

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"
)

// TestMain plays Claude Code when the test binary is run through a link named claude-VERSION.
func TestMain(m *testing.M) {
	version, playing := strings.CutPrefix(filepath.Base(os.Args[0]), "claude-")
	switch {
	case !playing:
		m.Run()
	case slices.Contains(os.Args, "--version") && version == "broken":
		crash()
	case slices.Contains(os.Args, "--version"):
		fmt.Println(version, "(Claude Code)")
	default:
		play(flag("model"))
	}
}

type object = map[string]any

func flag(name string) string {
	for _, arg := range os.Args {
		if value, ok := strings.CutPrefix(arg, "--"+name+"="); ok {
			return value
		}
	}
	return ""
}

func crash() {
	for i := range 30 {
		fmt.Fprintln(os.Stderr, "trace", i)
	}
	fmt.Fprintln(os.Stderr, "out of memory")
	os.Exit(3)
}

func post(path string, body object) string {
	data, _ := json.Marshal(body)
	request, _ := http.NewRequest(http.MethodPost, os.Getenv("ANTHROPIC_BASE_URL")+path, bytes.NewReader(data))
	request.Header = http.Header{"X-Api-Key": {os.Getenv("ANTHROPIC_API_KEY")}, "Content-Type": {"application/json"},
		"X-App":          {"cli"},
		"Anthropic-Beta": {"of-the-cli"}, "X-Home": {os.Getenv("HOME")},
		"X-Environment": {strings.Join(os.Environ(), " ")}}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		os.Exit(1) // the bridge has closed
	}
	defer response.Body.Close()
	reply, _ := io.ReadAll(response.Body)
	return string(reply)
}

// play has the fault that the model's name asks for, or else runs a small agent loop.
func play(fault string) {
	fmt.Fprintln(os.Stderr, "starting up")
	switch fault {
	case "crash":
		crash()
	case "hang":
		time.Sleep(time.Minute)
	case "garbage":
		fmt.Println("Please log in first")
	case "failure":
		fmt.Println(`{"type":"result","is_error":true,"result":"the disk is full"}`)
	case "silent":
		fmt.Println(`{"type":"result","result":"made up"}`)
	case "unlocked":
		fmt.Println(`{"type":"system","subtype":"init","tools":["Bash"]}`)
	default:
		loop(fault)
	}
}

func loop(fault string) {
	history, _ := os.ReadFile(flag("resume"))
	var messages []any
	lines := bufio.NewScanner(io.MultiReader(bytes.NewReader(history), os.Stdin))
	for lines.Scan() {
		message := gjson.Get(lines.Text(), "message")
		messages = append(messages, object{
			"role":    message.Get("role").Str,
			"content": json.RawMessage(message.Get("content").Raw),
		})
	}
	var tools []object
	if fault != "toolless" {
		for _, tool := range gjson.Get(post("/mcp", object{"jsonrpc": "2.0", "id": 1, "method": "tools/list"}),
			"result.tools").Array() {
			tools = append(tools, object{
				"name":         "mcp__runnel__" + tool.Get("name").Str,
				"input_schema": tool.Get("inputSchema").Value(),
			})
		}
	}
	for {
		var calls, results []object
		events := post("/v1/messages", object{
			"model": fault, "stream": true, "max_tokens": 100, "messages": messages, "tools": tools,
		})
		post("/v1/messages", object{"model": "for-a-title", "stream": true})
		for line := range strings.Lines(events) {
			if block := gjson.Get(strings.TrimPrefix(line, "data: "),
				"content_block"); block.Get("type").Str == "tool_use" {
				calls = append(calls, block.Value().(object))
			}
		}
		if len(calls) == 0 && fault != "restless" {
			fmt.Println(`{"type":"result"}`)
			return
		} else if fault == "crash-later" {
			crash()
		}
		for _, call := range calls {
			text := "I gave up on the call."
			if fault != "impatient" {
				text = gjson.Get(post("/mcp",
					object{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": object{
						"name":  strings.TrimPrefix(call["name"].(string), "mcp__runnel__"),
						"_meta": object{"claudecode/toolUseId": call["id"]},
					}}), "[result.content.0.text,error.message].0").Str
			}
			results = append(results, object{"type": "tool_result", "tool_use_id": call["id"], "content": text})
		}
		if len(calls) > 0 {
			messages = append(messages, object{"role": "assistant", "content": calls},
				object{"role": "user", "content": results})
		}
	}
}
