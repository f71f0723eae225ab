// Package trial finds out whether a model works, with one call of a made-up tool.
package trial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/catalog"
)

// The output limit of a trial's turns is kept between these. The lower leaves room for a call, and the higher
// also for reasoning before it.
const leastTokens, mostTokens = 256, 4096

const (
	toolName = "get_code"
	system   = "This is a connection test. Do exactly what the user asks, and be brief."
	input    = `Call the tool ` + toolName + ` once, for the door "front". Then answer with the code that it returns.`
	code     = "4711"
)

var tools = model.NewToolset([]model.Tool{{
	Name: toolName, Description: "Returns the code of a door.",
	Schema: []byte(`{"type":"object","properties":{"door":{"type":"string"}},"required":["door"]}`),
}})

// Result is what a trial cost and showed, whether or not it passed.
type Result struct {
	Usage   model.Usage
	CostUSD float64
	Adapted []string // see [model.Response]
}

// Run asks for a call of the tool, and then sends the turn back with its result. The requests have the model and
// the options of settings. The price may be nil.
func Run(ctx context.Context, provider model.Provider, settings model.Request, price *catalog.Price) (Result, error) {
	t := &trial{provider: provider, request: settings, price: price}
	t.request.System = system
	t.request.Tools = tools
	t.request.Messages = []model.Message{{Role: model.User, Text: input}}
	t.request.MaxTokens = min(max(cmp.Or(settings.MaxTokens, mostTokens), leastTokens), mostTokens)
	err := t.run(ctx)
	return t.Result, err
}

type trial struct {
	Result
	provider model.Provider
	request  model.Request
	price    *catalog.Price
}

func (t *trial) run(ctx context.Context) error {
	first, err := t.turn(ctx)
	if err != nil {
		return err
	}
	if len(first.Calls) == 0 {
		return fmt.Errorf("it answered without calling the tool: %.200q", first.Text)
	}
	messages := []model.Message{{Role: model.Assistant, Text: first.Text, Calls: first.Calls, Native: first.Native}}
	for _, call := range first.Calls {
		if call.Name != toolName || !gjson.Valid(call.Arguments) || !gjson.Parse(call.Arguments).IsObject() {
			return fmt.Errorf("it made no usable call: %.80q with %.200q", call.Name, call.Arguments)
		}
		messages = append(messages, model.Message{Role: model.ToolResult, CallID: call.ID, Name: call.Name, Text: code})
	}

	t.request.Messages = append(t.request.Messages, messages...)
	second, err := t.turn(ctx)
	if err == nil && strings.TrimSpace(second.Text) == "" && len(second.Calls) == 0 {
		err = errors.New("the answer was empty")
	}
	if err != nil {
		return fmt.Errorf("it called the tool, but failed when given the result: %w", err)
	}
	return nil
}

func (t *trial) turn(ctx context.Context) (*model.Response, error) {
	response, err := t.provider.Stream(ctx, &t.request, func(model.Delta) {})
	if failed, ok := errors.AsType[*model.Error](err); ok {
		t.count(failed.Usage)
		if failed.Failure == model.Truncated {
			err = fmt.Errorf("%w, which was %d for this test", err, t.request.MaxTokens)
		}
	}
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), err)
	}
	t.count(response.Usage)
	for _, change := range response.Adapted {
		if !slices.Contains(t.Adapted, change) {
			t.Adapted = append(t.Adapted, change)
		}
	}
	return response, nil
}

func (t *trial) count(used model.Usage) {
	t.Usage.Input += used.Input
	t.Usage.Output += used.Output
	t.CostUSD += t.price.Cost(used, t.request.ServiceTier())
}
