//go:build interop && linux

package harness_test

import (
	"bytes"
	"context"
	"image"
	"image/png"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestInteropSupportDeskIsTheSameOnEveryEngine(t *testing.T) {
	t.Parallel()
	each(t, append(harnesses, builtInLoop), func(f *fixture) {
		f.startDesk()
		s := f.serve(obey, "", "desk: tools: [support]", `reader: tools: [support, "!support__save_note"]`,
			"careful: tools: [support], ask: [support__save_note]")
		inSession := func(lines ...string) *runnelv1.Run {
			request := runOf("desk", lines...)
			request.SessionId = "customer"
			return f.succeeded(s.Do(f, request))
		}

		run := inSession(getTicket, getOrder)
		require.Equal(f, []string{"SUCCEEDED " + getTicket, "SUCCEEDED " + getOrder}, calls(run))
		require.Contains(f, run.GetToolCalls()[1].GetResult().GetText(), "tomorrow")
		require.Contains(f, run.GetOutput(), "tomorrow")
		require.EqualValues(f, 30, run.GetUsage().GetInputTokens())
		require.EqualValues(f, 15, run.GetUsage().GetOutputTokens())
		var text string
		for _, event := range s.Events(f, run.GetId(), nil) {
			text += event.GetTextDelta().GetText()
			if event.GetToolCallStarted() != nil {
				text += "|"
			}
		}
		require.Equal(f, "One moment.|One moment.|"+run.GetOutput(), text)
		last := f.lastRequest()
		require.Contains(f, last.System, "Answer ticket questions.")
		require.Len(f, last.Replayed, 2, "one process served the whole run, and kept its reasoning")
		require.Equal(f, "support", last.Header.Get("X-Team"))
		require.Contains(f, []string{"Bearer " + dummyKey, dummyKey},
			last.Header.Get("Authorization")+last.Header.Get("X-Api-Key"))

		const saved = "[('note-100', 'Told the customer.')]"
		for range 2 {
			run = inSession(saveNote)
			require.Equal(f, []string{"SUCCEEDED " + saveNote}, calls(run))
			require.EqualValues(f, 20, run.GetUsage().GetInputTokens(), "earlier runs are not counted again")
			require.Equal(f, saved, f.notes())
		}
		history := f.lastRequest().Messages
		require.Len(f, history, 6+4+3)
		require.Equal(f, "support__get_order", history[3].Calls[0].Name)
		require.Equal(f, model.ToolResult, history[4].Role)
		require.Contains(f, history[4].Text, "tomorrow")

		changed := strings.Replace(saveNote, "Told", "Lost", 1)
		run = inSession(changed)
		require.Equal(f, []string{"FAILED " + changed}, calls(run))
		require.True(f, run.GetToolCalls()[0].GetResult().GetIsError())
		require.Contains(f, run.GetOutput(), "conflict")
		require.Equal(f, saved, f.notes())

		second := strings.Replace(saveNote, "note-100", "note-200", 1)
		run = f.succeeded(s.Do(f, runOf("reader", getTicket+" & "+second)))
		require.Equal(f, []string{"SUCCEEDED " + getTicket, "FAILED " + second}, calls(run))
		require.Contains(f, run.GetOutput(), run.GetToolCalls()[1].GetResult().GetText(),
			"the model is told what the log says")
		require.NotContains(f, f.lastRequest().ToolNames(), "support__save_note")
		require.Equal(f, saved, f.notes())

		run = s.Do(f, runOf("careful", second))
		require.Equal(f, []string{"AWAITING_APPROVAL " + second}, calls(run))
		require.Equal(f, saved, f.notes())
		require.Equal(f, []string{"SUCCEEDED " + second}, calls(f.approve(s.Clients, run)))
		require.Contains(f, f.notes(), "note-200")
		require.Len(f, f.lastRequest().Replayed, 1, "the process waited for the approval")
		f.awaitNoProcess()
	})
}

func TestInteropContentReachesTheModelWhole(t *testing.T) {
	t.Parallel()
	each(t, harnesses, func(f *fixture) {
		f.servers = "all: {command: " + testkit.Interop(f, "node_modules/.bin/mcp-server-everything") + "}"
		// This usage is beyond any context window, so a CLI that was allowed to would compact the conversation.
		huge := model.Usage{Input: 5_000_000, CacheRead: 400, Output: 30, Reasoning: 20}
		s := f.serve(func(ctx context.Context, c modeltest.Conversation) modeltest.Reply {
			reply := obey(ctx, c)
			reply.Usage = huge
			if len(reply.Calls) == 0 {
				reply.Chunks = []string{"Done."}
			}
			for i, call := range reply.Calls {
				if f.kind == "codex" {
					reply.Calls[i].Name = strings.ReplaceAll(call.Name, "-", "_")
				}
			}
			return reply
		}, "", "seer: tools: [all], reasoning: high")
		var picture bytes.Buffer
		require.NoError(f, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 32, 32))))
		long := strings.Repeat("word ", 12_000) + "end"
		sum := `all__get-sum {"a":9007199254740993,"b":0}`
		request := runOf("seer", sum+` & all__get-tiny-image {} & all__echo {"message":"`+long+`"}`)
		request.SessionId = "pictures"
		request.Attachments = []*runnelv1.Attachment{{
			MediaType: "image/png",
			Data:      picture.Bytes(),
		}}
		wordy := `{"type":"object","properties":{"p":{"type":"string","description":"` + long + `"}}}`
		request.CallerTools = []*runnelv1.CallerTool{{Name: "wordy", Description: long[:3999], InputSchemaJson: wordy}}

		run := f.succeeded(s.Do(f, request))
		offered := f.lastRequest().Tools[slices.Index(f.lastRequest().ToolNames(), "wordy")]
		require.Len(f, offered.Description, 3999)
		require.True(f, bytes.Contains(offered.Schema, []byte(long)), "the long schema is cut: %.300s", offered.Schema)
		require.Equal(f, "SUCCEEDED "+sum, calls(run)[0])
		require.Len(f, f.model.Requests(), 2, "the calls were one turn")
		require.Len(f, f.lastRequest().Replayed, 1)
		require.Equal(f, "high", f.lastRequest().Reasoning)
		require.Contains(f, f.lastRequest().System, `The tool server "all" says`)
		require.Equal(f, []int64{10_000_000, 800, 60, 40}, []int64{
			run.GetUsage().GetInputTokens(), run.GetUsage().GetCacheReadTokens(), run.GetUsage().GetOutputTokens(),
			run.GetUsage().GetReasoningTokens(),
		})
		check := func() {
			messages := f.lastRequest().Messages
			require.Len(f, messages[0].Media, 1)
			require.Len(f, messages[3].Media, 1)
			require.True(f, strings.Contains(messages[4].Text, long), "the long result is cut: %.300s",
				messages[4].Text)
		}
		check()
		f.succeeded(s.Do(f, &runnelv1.CreateRunRequest{Agent: "seer", Input: "And now?", SessionId: "pictures"}))
		check()
	})
}

func TestInteropProviderFailuresAreTheWorkersToJudge(t *testing.T) {
	t.Parallel()
	each(t, harnesses, func(f *fixture) {
		s := f.serve(modeltest.Sequence(
			modeltest.Fail(http.StatusTooManyRequests, "slow down"), modeltest.Say("Half an").Ending(modeltest.Cut),
			modeltest.Say("Whole."),
			modeltest.Fail(http.StatusUnauthorized, "wrong key"),
			modeltest.TooLong(),
			modeltest.Say("It is shipped."), modeltest.Say(`{"status":"shipped"}`),
		), "", "plain:")
		require.Equal(f, "Whole.", f.succeeded(s.Do(f, runOf("plain", "Hello"))).GetOutput())

		run := s.Do(f, runOf("plain", "Hello"))
		require.Equal(f, runnelv1.EndReason_END_REASON_MODEL_ERROR, run.GetEndReason())
		require.Contains(f, run.GetError(), "wrong key")
		run = s.Do(f, runOf("plain", "Hello"))
		require.Equal(f, runnelv1.EndReason_END_REASON_CONTEXT_TOO_LONG, run.GetEndReason())

		request := runOf("plain", "Hello")
		request.Model = "scripted/other"
		request.OutputSchemaJson = `{"type":"object","required":["status"]}`
		require.JSONEq(f, `{"status":"shipped"}`, f.succeeded(s.Do(f, request)).GetOutput())
		repair := f.lastRequest()
		require.Equal(f, "other", repair.Model)
		require.Contains(f, repair.System, `"required":["status"]`)
		require.Equal(f, "It is shipped.", repair.Messages[1].Text)
		require.Len(f, f.model.Requests(), 7, "the CLI retried nothing by itself")
	})
}
