package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/cli/terminal"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// lineReader shows a prompt and returns the line that is typed, or io.EOF for Ctrl-D. [terminal.Keyboard] is one.
type lineReader interface {
	ReadLine(ctx context.Context, prompt string) (string, error)
}

// prompter gets the answers to waiting calls from the person at the terminal.
type prompter struct {
	keyboard lineReader
	out      *terminal.Output
}

// answerTo shows a waiting call and returns the person's answer. Ctrl-D denies the call.
// It fails only when ctx ends.
func (p prompter) answerTo(ctx context.Context, call *runnelv1.ToolCall) (*runnelv1.ResolveToolCallRequest, error) {
	var answer *runnelv1.ResolveToolCallRequest
	var err error
	switch call.GetState() {
	case runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_APPROVAL:
		answer, err = p.promptForApproval(ctx, call)
	case runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_INPUT:
		answer, err = p.promptForInput(ctx, call)
	default:
		answer, err = p.promptForResult(ctx, call)
	}
	if declined, ok := errors.AsType[*declinedError](err); ok {
		return denial(declined.reason), nil
	}
	if errors.Is(err, io.EOF) {
		return denial(""), nil
	}
	return answer, err
}

func (p prompter) promptForApproval(
	ctx context.Context, call *runnelv1.ToolCall,
) (*runnelv1.ResolveToolCallRequest, error) {
	p.showCall("The agent wants to call", call)
	if reason := call.GetApprovalReason(); reason != "" {
		p.out.Paint(terminal.Yellow, "%s\n", terminal.OneLine(reason))
	}
	if err := p.confirm(ctx, "Allow it?"); err != nil {
		return nil, err
	}
	return approval(), nil
}

// promptForInput answers an MCP server's input request.
func (p prompter) promptForInput(
	ctx context.Context, call *runnelv1.ToolCall,
) (*runnelv1.ResolveToolCallRequest, error) {
	p.out.Paint(terminal.Yellow, "%s asks:\n", terminal.OneLine(call.GetName()))
	values, err := p.fillForms(ctx, gjson.Parse(call.GetInputRequestJson()))
	if err != nil {
		return nil, err
	}
	return resultAnswer(values, false), nil
}

// promptForResult lets the person play the part of a caller tool.
func (p prompter) promptForResult(
	ctx context.Context, call *runnelv1.ToolCall,
) (*runnelv1.ResolveToolCallRequest, error) {
	p.showCall("The agent wants the result of", call)
	text, err := p.keyboard.ReadLine(ctx, "Result (nothing to decline):")
	if err != nil {
		return nil, err
	}
	if text == "" {
		return denial(""), nil
	}
	return resultAnswer(text, false), nil
}

// showCall never shortens the arguments, so that a person approves nothing that they have not seen.
func (p prompter) showCall(title string, call *runnelv1.ToolCall) {
	var arguments bytes.Buffer
	if err := json.Indent(&arguments, []byte(call.GetArgumentsJson()), "", "  "); err != nil {
		arguments.WriteString(call.GetArgumentsJson())
	}
	p.out.Paint(terminal.Yellow, "%s %s with\n", title, terminal.OneLine(call.GetName()))
	p.out.Printf("%s\n", terminal.Indent(arguments.String(), "  "))
}

// declinedError says that the person answered no. The reason may be empty.
type declinedError struct{ reason string }

func (e *declinedError) Error() string { return "declined: " + e.reason }

// confirm returns nil if the person says yes, and a *declinedError if they say no or nothing.
// It repeats the prompt after any other line, even one that begins with "yes, but".
func (p prompter) confirm(ctx context.Context, prompt string) error {
	for {
		line, err := p.keyboard.ReadLine(ctx, prompt+" [y/N, or n and a reason]")
		if err != nil {
			return err
		}
		word, rest, _ := strings.Cut(line, " ")
		switch strings.ToLower(strings.TrimRight(word, ",:")) {
		case "y", "yes":
			if rest == "" {
				return nil
			}
		case "", "n", "no":
			return &declinedError{reason: rest}
		}
	}
}
