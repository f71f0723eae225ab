package scripted

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/model"
)

// limits gives each protocol's valid tool names and call IDs, and the most tools in a request.
var limits = map[string]struct {
	name, callID *regexp.Regexp
	tools        int
}{
	"openai-chat":      {regexp.MustCompile(`^[\w-]{1,64}$`), regexp.MustCompile(`^.{1,40}$`), 128},
	"openai-responses": {regexp.MustCompile(`^[\w-]{1,64}$`), regexp.MustCompile(`^.{1,64}$`), 128},
	"anthropic":        {regexp.MustCompile(`^[\w-]{1,128}$`), regexp.MustCompile(`^[\w-]+$`), 10000},
	"gemini":           {regexp.MustCompile(`^[a-zA-Z_][\w.:-]{0,127}$`), regexp.MustCompile(``), 512},
	"converse":         {regexp.MustCompile(`^[\w-]{1,64}$`), regexp.MustCompile(`^[\w.:-]{1,64}$`), 10000},
}

// checkConversation applies the rules that all protocols share.
func checkConversation(c *Conversation) error {
	if c.Model == "" {
		return errors.New("no model is named")
	}
	if len(c.Messages) == 0 || c.Messages[0].Role != model.User || c.Last().Role == model.Assistant {
		return errors.New("the conversation must start and end on the user's side")
	}
	if err := errors.Join(checkModel(c), checkTools(c)); err != nil {
		return err
	}
	return checkCalls(c)
}

// checkCalls checks that each call is well formed and is answered directly after its turn. It also gives each
// result the name of its call.
func checkCalls(c *Conversation) error {
	limit := limits[c.Protocol]
	seen := map[string]bool{}
	var open []model.Call
	for i := range c.Messages {
		m := &c.Messages[i]
		if m.Role == model.ToolResult {
			k := slices.IndexFunc(open, func(call model.Call) bool { return call.ID == m.CallID })
			if k < 0 || m.Name != "" && m.Name != open[k].Name {
				return fmt.Errorf("the result for %q answers no call of the turn before it", m.CallID)
			}
			m.Name = open[k].Name
			open = slices.Delete(open, k, k+1)
			continue
		}
		if len(open) > 0 {
			break
		}
		if strings.TrimSpace(m.Text) == "" && len(m.Media)+len(m.Calls) == 0 {
			return fmt.Errorf("message %d is empty", i)
		}
		for _, call := range m.Calls {
			switch {
			case !limit.callID.MatchString(call.ID) || seen[call.ID]:
				return fmt.Errorf("the call ID %q is invalid or repeated", call.ID)
			case !limit.name.MatchString(call.Name):
				return fmt.Errorf("a call has the invalid name %q", call.Name)
			case !isObject(call.Arguments):
				return fmt.Errorf("the arguments of call %q are not a JSON object", call.ID)
			}
			seen[call.ID] = true
		}
		open = slices.Clone(m.Calls)
	}
	if len(open) > 0 {
		return fmt.Errorf("the call %q has no result directly after it", open[0].ID)
	}
	return nil
}

func isObject(s string) bool { return json.Valid([]byte(s)) && strings.TrimSpace(s)[0] == '{' }

func checkTools(c *Conversation) error {
	limit := limits[c.Protocol]
	if len(c.Tools) > limit.tools {
		return fmt.Errorf("there are more than %d tools", limit.tools)
	}
	rule := forbid()
	if strings.HasPrefix(c.Protocol, "openai") {
		rule = pythonPatterns
	}
	seen := map[string]bool{}
	for _, t := range c.Tools {
		if !limit.name.MatchString(t.Name) || seen[t.Name] {
			return fmt.Errorf("the tool name %q is invalid or repeated", t.Name)
		}
		seen[t.Name] = true
		if err := checkSchema(t.Schema, rule); err != nil {
			return fmt.Errorf("tool %s: %w", t.Name, err)
		}
	}
	return nil
}
