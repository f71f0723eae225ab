package providers

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/tidwall/gjson"
	"golang.org/x/sync/singleflight"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/wire"
)

const (
	windowLife  = time.Minute // Ollama may be restarted with another window at any time
	listTimeout = 10 * time.Second
)

// ollama guards a server that answers an input which does not fit as if it did, having dropped part of it.
type ollama struct {
	model.Provider
	config  Config
	client  wire.Client // of its own API
	asking  singleflight.Group
	windows *lru.Cache[string, reportedWindow]
}

type reportedWindow struct {
	tokens int
	at     time.Time
}

func newOllama(p model.Provider, c Config, client *wire.Client) *ollama {
	o := &ollama{Provider: p, config: c, client: *client}
	o.client.Base.Path = strings.TrimSuffix(strings.TrimRight(client.Base.Path, "/"), "/v1")
	o.windows, _ = lru.New[string, reportedWindow](256) // the size is valid
	return o
}

func (o *ollama) Stream(ctx context.Context, req *model.Request, emit func(model.Delta)) (*model.Response, error) {
	window, tokens := o.Window(ctx, req.Model), estimateTokens(req)
	if window > 0 && tokens > window {
		return nil, &model.Error{Failure: model.TooLong, Window: window, Message: fmt.Sprintf(
			"%s: the input is about %d tokens, and the model's context window is %d; OLLAMA_CONTEXT_LENGTH raises it",
			o.config.Name, tokens, window)}
	}
	return o.Provider.Stream(ctx, req, emit)
}

func estimateTokens(req *model.Request) int {
	const bytesPerToken = 4
	size := len(req.System)
	for _, tool := range req.Tools.Tools() {
		size += len(tool.Name) + len(tool.Description) + len(tool.Schema)
	}
	for i := range req.Messages {
		size += len(req.Messages[i].Text)
		for _, call := range req.Messages[i].Calls {
			size += len(call.Name) + len(call.Arguments)
		}
	}
	return size / bytesPerToken
}

// Window implements [model.WindowReporter].
func (o *ollama) Window(ctx context.Context, name string) int {
	if configured := o.config.Model(name).ContextWindow; configured > 0 {
		return configured
	}
	if known, ok := o.windows.Get(name); ok && time.Since(known.at) < windowLife {
		return known.tokens
	}
	answer := o.asking.DoChan(name, func() (any, error) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), o.client.Idle)
		defer cancel()
		tokens, err := o.askWindow(ctx, name)
		if err == nil { // a server that is down is asked again, and the turn's own request reports it
			o.windows.Add(name, reportedWindow{tokens, time.Now()})
		}
		return tokens, nil
	})
	select {
	case result := <-answer:
		return result.Val.(int)
	case <-ctx.Done():
		return 0
	}
}

var contextParameter = regexp.MustCompile(`(?m)^num_ctx\s+(\d+)`)

// askWindow returns 0 if the server does not say. Unless the model sets its own, the window depends on
// the server's settings and memory, and is known only once the model is loaded.
func (o *ollama) askWindow(ctx context.Context, name string) (int, error) {
	if window, err := o.loadedWindow(ctx, name); window > 0 || err != nil {
		return window, err
	}
	body := new(rawjson.Builder).Raw(`{"model":`).String(name).Raw("}").Bytes()
	shown, err := o.client.Fetch(ctx, "/api/show", body)
	if err != nil || shown == nil {
		return 0, err
	}
	info := gjson.GetBytes(shown, "model_info")
	trained := int(info.Get(`*\.context_length`).Int())
	if m := contextParameter.FindStringSubmatch(gjson.GetBytes(shown, "parameters").Str); m != nil {
		window, _ := strconv.Atoi(m[1]) // the pattern allows only digits
		if trained > 0 {
			window = min(window, trained)
		}
		return window, nil
	}
	if _, err := o.client.Fetch(ctx, "/api/generate", body); err != nil { // with no prompt, this only loads it
		return 0, err
	}
	if window, err := o.loadedWindow(ctx, name); window > 0 || err != nil {
		return window, err
	}
	return trained, nil // as for a model in Ollama's cloud, which is never loaded here
}

func (o *ollama) loadedWindow(ctx context.Context, name string) (int, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	loaded, err := o.client.Fetch(ctx, "/api/ps", nil)
	for _, m := range gjson.GetBytes(loaded, "models").Array() {
		if listed := m.Get("name").Str; strings.EqualFold(listed, name) || strings.EqualFold(listed, name+":latest") {
			return int(m.Get("context_length").Int()), nil
		}
	}
	return 0, err
}
