package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/tidwall/gjson"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// keyboard is the controlling terminal. Standard input will not do: it may have held the prompt.
type keyboard struct{ fd int }

func openKeyboard() (keyboard, error) {
	if !stderr.Terminal {
		return keyboard{}, errors.New("nobody would see the question")
	}
	// Reads never block, so that a question can be withdrawn. macOS cannot poll this device.
	fd, err := syscall.Open("/dev/tty", syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	return keyboard{fd}, err
}

func (k keyboard) close() { _ = syscall.Close(k.fd) }

// forget drops the lines that were typed ahead, so that a stray "y" cannot approve a call unseen.
func (k keyboard) forget() {
	for buffer := make([]byte, 4096); ; {
		if n, _ := syscall.Read(k.fd, buffer); n <= 0 {
			return
		}
	}
}

// ask returns a line, or io.EOF for Ctrl-D.
func (k keyboard) ask(ctx context.Context, question string) (string, error) {
	stderr.Paint(bold, "%s", question)
	stderr.Printf(" ")
	var line []byte
	for buffer := make([]byte, 4096); !bytes.HasSuffix(line, []byte("\n")); {
		switch n, err := syscall.Read(k.fd, buffer); {
		case n > 0:
			line = append(line, buffer[:n]...)
		case !errors.Is(err, syscall.EAGAIN) && !errors.Is(err, syscall.EINTR):
			stderr.Printf("\n")
			return "", io.EOF
		case ctx.Err() != nil:
			return "", ctx.Err()
		default:
			time.Sleep(20 * time.Millisecond)
		}
	}
	return strings.ToValidUTF8(strings.TrimSpace(string(line)), "\ufffd"), nil
}

// confirm returns whether the user said yes, and otherwise the reason that followed a "no".
func (k keyboard) confirm(ctx context.Context, question string) (yes bool, reason string, err error) {
	for {
		line, err := k.ask(ctx, question+" [y/N, or n and a reason]")
		word, reason, _ := strings.Cut(line, " ")
		word = strings.ToLower(strings.TrimRight(word, ",:"))
		switch {
		case err != nil:
			return false, "", err
		case (word == "y" || word == "yes") && reason == "": // "yes, but ..." is no approval
			return true, "", nil
		case word == "" || word == "n" || word == "no":
			return false, reason, nil
		}
	}
}

// askAbout fills in the answer to a pending call. It fails only when ctx ends.
func (k keyboard) askAbout(
	ctx context.Context, call *runnelv1.ToolCall, answer *runnelv1.ResolveToolCallRequest,
) error {
	k.forget()
	name := oneLine(call.GetName(), 0)
	var text, reason string
	var yes bool
	var err error
	switch call.GetState() {
	case runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_APPROVAL:
		showCall("The agent wants to call "+name, call)
		if why := call.GetApprovalReason(); why != "" {
			stderr.Paint(yellow, "%s\n", oneLine(why, 0))
		}
		yes, reason, err = k.confirm(ctx, "Allow it?")
	case runnelv1.ToolCallState_TOOL_CALL_STATE_AWAITING_INPUT:
		stderr.Paint(yellow, "%s asks:\n", name)
		text, reason, err = k.fillForms(ctx, gjson.Parse(call.GetInputRequestJson()))
	default:
		showCall("The agent wants the result of "+name, call)
		text, err = k.ask(ctx, "Result (nothing to decline):")
	}
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return err
	case yes:
		answer.Answer = approval()
	case text != "":
		answer.Answer = resultAnswer(text, false)
	default:
		answer.Answer = denial(reason)
	}
	return nil
}

// showCall shows all of the arguments: what is approved is what was seen.
func showCall(title string, call *runnelv1.ToolCall) {
	var arguments bytes.Buffer
	if json.Indent(&arguments, []byte(call.GetArgumentsJson()), "", "  ") != nil {
		arguments.WriteString(call.GetArgumentsJson())
	}
	stderr.Paint(yellow, "%s with\n", title)
	stderr.Printf("%s\n", indented(arguments.String(), "  "))
}

// fillForms answers a server's request, or an object of several by ID, in the same shape. It
// returns no JSON if the user declines.
func (k keyboard) fillForms(ctx context.Context, asked gjson.Result) (answer, reason string, err error) {
	if asked.Get("message").Type == gjson.String {
		return k.fillForm(ctx, asked)
	}
	var members []string
	for id, request := range asked.ForEach {
		answer, reason, err = k.fillForm(ctx, request)
		if answer == "" {
			return "", reason, err
		}
		members = append(members, id.Raw+":"+answer)
	}
	return "{" + strings.Join(members, ",") + "}", "", nil
}

func (k keyboard) fillForm(ctx context.Context, request gjson.Result) (answer, reason string, err error) {
	stderr.Printf("%s\n", indented(request.Get("message").String()+"\n"+request.Get("url").String(), "  "))
	if yes, reason, err := k.confirm(ctx, "Answer it?"); !yes {
		return "", reason, err
	}
	var members []string
	required := request.Get("requestedSchema.required").Array()
	for name, field := range request.Get("requestedSchema.properties").ForEach {
		needed := slices.ContainsFunc(required, func(r gjson.Result) bool { return r.Str == name.Str })
		value, err := k.fillField(ctx, name.Str, field, needed)
		if err != nil {
			return "", "", err
		}
		if value != "" {
			members = append(members, name.Raw+":"+value)
		}
	}
	return "{" + strings.Join(members, ",") + "}", "", nil
}

// fillField returns a field's value as JSON, or nothing for an optional one that is left empty.
func (k keyboard) fillField(ctx context.Context, name string, field gjson.Result, needed bool) (string, error) {
	hint := cmp.Or(strings.Join(fieldChoices(field), ", "), field.Get("type").Str, "text")
	if initial := field.Get("default"); initial.Exists() {
		hint += "; default " + initial.String()
	} else if !needed {
		hint += "; optional"
	}
	label := cmp.Or(field.Get("title").Str, name)
	if description := field.Get("description").Str; description != "" {
		label += ": " + description
	}
	for {
		line, err := k.ask(ctx, "  "+oneLine(fmt.Sprintf("%s (%s):", label, hint), 0))
		if initial := field.Get("default").Raw; err != nil || line == "" && (initial != "" || !needed) {
			return initial, err
		}
		if value, ok := fieldValue(field, line); ok {
			return value, nil
		}
	}
}

func fieldChoices(field gjson.Result) (choices []string) {
	for _, path := range []string{"enum", "oneOf.#.const", "items.enum", "items.anyOf.#.const"} {
		for _, choice := range field.Get(path).Array() {
			choices = append(choices, choice.String())
		}
	}
	return choices
}

// fieldValue turns a typed line into JSON of a field's type. Numbers keep their digits.
func fieldValue(field gjson.Result, line string) (value string, ok bool) {
	choices := fieldChoices(field)
	allowed := func(word string) bool { return word != "" && (choices == nil || slices.Contains(choices, word)) }
	var data []byte
	switch kind := field.Get("type").Str; kind {
	case "boolean":
		value = map[string]string{
			"y":     "true",
			"yes":   "true",
			"true":  "true",
			"n":     "false",
			"no":    "false",
			"false": "false",
		}[strings.ToLower(line)]
		return value, value != ""
	case "integer", "number":
		number := json.Valid([]byte(line)) && gjson.Parse(line).Type == gjson.Number
		return line, number && allowed(line) && (kind == "number" || !strings.ContainsAny(line, ".eE"))
	case "array":
		items := strings.Split(line, ",")
		for i := range items {
			items[i] = strings.TrimSpace(items[i])
			if !allowed(items[i]) {
				return "", false
			}
		}
		data, _ = json.Marshal(items) // text always encodes
	default:
		if !allowed(line) {
			return "", false
		}
		data, _ = json.Marshal(line)
	}
	return string(data), true
}
