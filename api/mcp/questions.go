package mcp

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/api/segment"
	"github.com/runnel-dev/runnel/internal/base/rawjson"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// approvalSchema has a required field without a default, so that a client which accepts forms unseen approves nothing.
const approvalSchema = `{"type":"object","required":["approve"],"properties":{` +
	`"approve":{"type":"boolean","title":"Approve this call"}}}`

// subject is what an answer is for: a call's approval, or one round of its server's questions.
type subject struct {
	runID, callID string
	round         int32 // 0 for the approval
	// digest stands for what the forms show. A call's ID is only its position, which another call can have once the
	// store has been restored.
	digest string
}

func (s subject) isApproval() bool { return s.round == 0 }

func (s subject) request() *runnelv1.ResolveToolCallRequest {
	return &runnelv1.ResolveToolCallRequest{RunId: s.runID, CallId: s.callID, InputRound: s.round}
}

// question is a pending call, as forms for a person.
type question struct {
	subject
	tool  string
	forms []form
}

type form struct {
	name   string // the server's, if it has several forms
	params []byte // of an elicitation request
}

// askPolicy has calls denied that nobody could ever approve, as `runnel run` does without a server or a terminal.
func (x *exchange) askPolicy() runnelv1.AskPolicy {
	if x.isPrivate && (!x.canElicit || x.isForRun) {
		return runnelv1.AskPolicy_ASK_POLICY_DENY
	}
	return runnelv1.AskPolicy_ASK_POLICY_UNSPECIFIED
}

// questionsOf returns those of a run's pending calls that this client can put to a person, and may answer.
func (c *call) questionsOf(ctx context.Context, run *runnelv1.Run) (questions []question, _ error) {
	for _, q := range pendingQuestions(run) {
		if !c.canShow(q) {
			continue
		}
		if c.openForms[q.subject] == nil {
			mayAnswer, err := c.backend.mayAnswer(ctx, q)
			if err != nil {
				return nil, err
			}
			if !mayAnswer {
				continue
			}
		}
		questions = append(questions, q)
	}
	return questions, nil
}

func (c *call) canShow(q question) bool {
	// A run would pass an approval on as a server's question, which the scope run is enough to answer.
	if !c.canElicit || c.isDismissed || c.isForRun && q.isApproval() {
		return false
	}
	if c.isModern {
		return true
	}
	// An older client answers each form in a message of its own, and no frontend would have them all.
	return c.send != nil && len(q.forms) == 1 && (c.endEvents == nil || len(q.forms[0].params) <= maxEventContent)
}

func pendingQuestions(run *runnelv1.Run) (questions []question) {
	for _, toolCall := range run.GetToolCalls() {
		q := question{subject: subject{runID: run.GetId(), callID: toolCall.GetId()}, tool: toolCall.GetName()}
		switch {
		case segment.NeedsApprover(toolCall):
			q.forms = []form{approvalForm(run, toolCall)}
		case toolCall.GetState() == segment.AwaitingInput:
			q.round = toolCall.GetInputRound()
			q.forms = serverForms(toolCall)
		}
		if len(q.forms) > 0 {
			q.digest = digestOf(q.forms)
			questions = append(questions, q)
		}
	}
	return questions
}

func digestOf(forms []form) string {
	hash := sha256.New()
	for _, f := range forms {
		hash.Write(f.params)
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

// approvalForm shows whole the arguments that the tool would get, because they are what the person approves.
func approvalForm(run *runnelv1.Run, toolCall *runnelv1.ToolCall) form {
	agent := run.GetAgent()
	for _, descendant := range toolCall.GetPath() {
		agent = descendant.GetAgent()
	}
	arguments := segment.ArgumentsOf(toolCall)
	if line := compact(arguments); len(line) > 0 {
		arguments = string(line)
	}
	text := fmt.Sprintf("The agent %s wants to call %s with these arguments:\n%s",
		agent, toolCall.GetName(), arguments)
	if reason := toolCall.GetApprovalReason(); reason != "" {
		text += "\nIt needs approval for this reason: " + reason
	}
	return form{params: formParams(text, []byte(approvalSchema))}
}

// serverForms returns the forms of a server's input request, or nil if it asks for anything else, such as a visit to
// a URL. The request is one form, or an object of several by name.
func serverForms(toolCall *runnelv1.ToolCall) (forms []form) {
	text := toolCall.GetInputRequestJson()
	if !gjson.Valid(text) { // it has been abridged
		return nil
	}
	request := gjson.Parse(text)
	add := func(name, params gjson.Result) bool {
		schema := params.Get("requestedSchema")
		if !schema.IsObject() || params.Get("mode").Str == "url" {
			forms = nil
			return false
		}
		// The tool is named first, so that no server can pass its form off as Runnel's own.
		message := "The tool " + toolCall.GetName() + " asks: " + params.Get("message").Str
		forms = append(forms, form{name: name.Str, params: formParams(message, compact(schema.Raw))})
		return true
	}
	if request.Get("message").Type == gjson.String {
		add(gjson.Result{}, request)
	} else {
		request.ForEach(add)
	}
	return forms
}

func formParams(message string, schema []byte) []byte {
	return rawjson.Object{}.String("message", visible(message)).Raw("requestedSchema", schema).Close()
}

// visible returns a text with nothing that could hide or reorder a part of it on a screen. The escapes are JSON's.
func visible(text string) string {
	var shown strings.Builder
	for _, character := range text {
		isBlank := unicode.In(character, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
		if character == '\n' || unicode.IsGraphic(character) && !isBlank {
			shown.WriteRune(character)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, character) {
			fmt.Fprintf(&shown, `\u%04x`, unit)
		}
	}
	return shown.String()
}
