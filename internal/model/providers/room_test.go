package providers_test

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
)

// withWindow is a model with a window of 8,192 tokens, whose input is the number of tokens that it stands for.
func withWindow(t *testing.T, wording string, reply modeltest.Reply) *modeltest.Server {
	return modeltest.Start(t, func(_ context.Context, c modeltest.Conversation) modeltest.Reply {
		input, _ := strconv.Atoi(c.Input())
		if input+c.MaxTokens <= 8192 {
			return reply
		}
		numbers := strings.NewReplacer("IN", c.Input(), "OUT", fmt.Sprint(c.MaxTokens), "SUM",
			fmt.Sprint(input+c.MaxTokens))
		return modeltest.Fail(http.StatusBadRequest, numbers.Replace(wording))
	})
}

func ofSize(input int) *model.Request {
	return &model.Request{Model: "m", MaxTokens: 16000, Messages: []model.Message{user(strconv.Itoa(input))}}
}

const vLLMWording = "'max_tokens' or 'max_completion_tokens' is too large: OUT. " +
	"This model's maximum context length is " +
	"8192 tokens and your request has IN input tokens (OUT > 8192 - IN)."

func TestAnOutputLimitIsLoweredToFitTheWindow(t *testing.T) {
	t.Parallel()
	const window = "This model's maximum context length is 8192 tokens. However, you requested "
	for wording, want := range map[string]int{
		vLLMWording: 7916,
		window + "about SUM tokens (IN of text input, OUT in the output).":                                 7916,
		"input length and `max_tokens` exceed context limit: IN + OUT > 8192, decrease input length":       7916,
		"`inputs` tokens + `max_new_tokens` must be <= 8192. Given: IN `inputs` tokens and OUT new tokens": 7916,
		window + "OUT output tokens and your prompt contains at least 1 input tokens.":                     4096,
		"max_tokens=OUT cannot be greater than max_model_len=max_total_tokens=8192.":                       4096,
	} {
		server := withWindow(t, wording, modeltest.Say("ok"))
		p := server.Provider("openai-chat")
		for _, input := range []int{7000, 20} { // what the first needed is not kept for the second
			require.Contains(t, strings.Join(advance(t, p, ofSize(input)).Adapted, ""), "16000 is lowered", wording)
		}
		requests := server.Requests()
		require.Equal(t, want, requests[len(requests)-1].MaxTokens, wording)

		_, err := p.Stream(t.Context(), ofSize(8100), nil)
		requireTooLong(t, err)
	}
}

func TestAnAnswerCutByALoweredLimitAsksForATrim(t *testing.T) {
	t.Parallel()
	p := withWindow(t, vLLMWording, modeltest.Say("half").Ending(modeltest.Truncated)).Provider("openai-chat")
	_, err := p.Stream(t.Context(), ofSize(7000), nil)
	requireTooLong(t, err)
}

func requireTooLong(t *testing.T, err error) {
	t.Helper()
	var failed *model.Error
	require.ErrorAs(t, err, &failed)
	require.Equal(t, []any{model.TooLong, 8192}, []any{failed.Failure, failed.Window}, failed.Message)
}
