package runs_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/catalog"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestAnAdaptedSettingIsNoticedOnce(t *testing.T) {
	t.Parallel()
	s := start(t, modeltest.Steps(modeltest.Call("desk__write", `{}`), modeltest.Say("done")), settings{
		kind: "anthropic", provider: "models: {m: {like: anthropic/claude-opus-5-5}}", agent: "temperature: 0.2",
	})
	run := s.Do(t, question())
	require.Equal(t, "done", run.GetOutput())
	notices := s.notices(run.GetId(), runnelv1.NoticeKind_NOTICE_KIND_SETTING_ADAPTED)
	require.Len(t, notices, 1)
	require.Contains(t, notices[0].GetMessage(), "temperature")
	require.Nil(t, s.model.Requests()[0].Temperature)
}

func TestExtraFieldsStayWithTheirProviderAndItsPrice(t *testing.T) {
	t.Parallel()
	server := modeltest.Start(t, func(_ context.Context, c modeltest.Conversation) modeltest.Reply {
		if c.Model == "gone" {
			return modeltest.Fail(404, "no such model")
		}
		return modeltest.Say("ok")
	})
	s := apptest.Start(t, fmt.Sprintf(`
providers: {openai: {base_url: %q}, local: {type: openai-responses, base_url: %[1]q}}
agents:
  flex: {model: openai/gpt-6-luna, extra_body: {service_tier: flex}}
  spare: {model: openai/gone, fallback_models: [local/gpt-6-luna], extra_body: {service_tier: flex}}
`, server.URL), app.Options{})

	standard := catalog.Lookup("openai", "gpt-6-luna").Price.Cost(model.Usage{Input: 10, Output: 5}, "")
	require.Positive(t, standard)
	cost := func(agent string) float64 {
		return s.Do(t, &runnelv1.CreateRunRequest{Agent: agent, Input: "hi"}).GetUsage().GetCostUsd()
	}
	require.InDelta(t, standard/2, cost("flex"), 1e-15)
	require.Zero(t, cost("spare"))
	var tiers []string
	for _, request := range server.Requests() {
		tiers = append(tiers, gjson.GetBytes(request.Body, "service_tier").Str)
	}
	require.Equal(t, []string{"flex", "flex", ""}, tiers)
}

func TestPlainReasoningOutlastsATrim(t *testing.T) {
	t.Parallel()
	script := modeltest.Steps(modeltest.Call("desk__write", `{}`).Thinking("plan"),
		modeltest.Say(strings.Repeat("word ", 400)))
	s := start(t, script, settings{provider: "models: {m: {context_window: 3000}}"})
	for trims := 0; trims == 0; {
		run := s.Do(t, inSession("next"))
		require.Empty(t, run.GetError())
		trims = len(s.notices(run.GetId(), runnelv1.NoticeKind_NOTICE_KIND_HISTORY_TRIMMED))
	}
	for _, request := range s.model.Requests() {
		calls := 0
		for _, m := range request.Messages {
			calls += len(m.Calls)
		}
		require.Len(t, request.Replayed, calls)
	}
}

func TestASafetyStopIsNotRoutedRound(t *testing.T) {
	t.Parallel()
	stop := modeltest.Reply{Status: 403, Code: "misalignment_policy_violation", Error: "blocked"}
	s := start(t, modeltest.Sequence(stop, modeltest.Say("ok")), settings{agent: "fallback_models: [p/spare]"})
	require.Equal(t, runnelv1.EndReason_END_REASON_REFUSED, s.Do(t, question()).GetEndReason())
	require.Len(t, s.model.Requests(), 1)
}
