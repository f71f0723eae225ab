package providers

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/runnel-dev/runnel/internal/model"
)

// maxRemedies bounds how often one request is changed and sent again.
const maxRemedies = 8

// fitting is an adapter whose requests are first fitted to their model. If the provider rejects one
// for a setting all the same, it is sent again without that, which is free since nothing was generated.
type fitting struct {
	model.Provider
	config Config
	known  *lru.Cache[fitKey, *knownFit]
}

// fitKey is all that a remedy may depend on, so that one agent's schema or fields never change what
// another's requests look like.
type fitKey struct {
	Settings
	schema, extra uint64
}

type knownFit struct {
	fit
	changes []string
}

func newFitting(adapter model.Provider, c Config) *fitting {
	known, _ := lru.New[fitKey, *knownFit](1024) // the size is valid
	return &fitting{Provider: adapter, config: c, known: known}
}

func keyOf(req *model.Request) fitKey {
	key := fitKey{schema: xxhash.Sum64(req.OutputSchema), extra: xxhash.Sum64(req.Extra)}
	key.Model, key.MaxTokens, key.Reasoning = req.Model, req.MaxTokens, req.Reasoning
	key.HasTools = len(req.Tools.Tools()) > 0
	if req.Temperature != nil {
		key.Temperature, key.HasTemperature = *req.Temperature, true
	}
	return key
}

func (p *fitting) Stream(ctx context.Context, req *model.Request, emit func(model.Delta)) (*model.Response, error) {
	key := keyOf(req)
	known, ok := p.known.Get(key)
	if !ok {
		f, err := p.config.fit(key.Settings)
		if err != nil {
			return nil, &model.Error{Failure: model.Rejected, Message: p.config.Name + ": " + err.Error()}
		}
		known = p.remember(key, f)
	}
	response, err := p.send(ctx, req, emit, &known.fit, key.Settings)
	if err != nil {
		return p.mend(ctx, req, emit, known.fit, err)
	}
	response.Adapted = withChanges(known.changes, response.Adapted)
	return response, nil
}

// mend sends a request that failed with err again, for as long as the provider's words suggest a change.
// A change is remembered only once it has worked, since words alone can mislead.
func (p *fitting) mend(
	ctx context.Context, req *model.Request, emit func(model.Delta), f fit, err error,
) (*model.Response, error) {
	key := keyOf(req)
	var tried []fit
	for mayBeForASetting(err) && len(tried) < maxRemedies {
		tried = append(tried, f)
		message := strings.TrimPrefix(err.Error(), p.config.Name+": ")
		f = f.remedied(rejection{message, f.outputLimit(), len(req.OutputSchema) > 0})
		if slices.ContainsFunc(tried, f.same) {
			break
		}
		var response *model.Response
		response, err = p.send(ctx, req, emit, &f, key.Settings)
		if err == nil {
			response.Adapted = withChanges(p.remember(key, f).changes, response.Adapted)
			return response, nil
		}
	}
	return nil, err
}

// withChanges returns the changes that all such requests share, followed by one request's own.
func withChanges(shared, own []string) []string { return append(slices.Clip(shared), own...) }

func (p *fitting) remember(key fitKey, f fit) *knownFit {
	known := &knownFit{fit: f, changes: p.config.changes(key.Settings, f)}
	p.known.Add(key, known)
	return known
}

// mayBeForASetting reports whether err rejects what a request holds, before anything was streamed.
func mayBeForASetting(err error) bool {
	failed, ok := errors.AsType[*model.Error](err)
	if !ok || failed.Failure != model.Rejected || failed.NoQuota || failed.Streamed || failed.Usage.Output > 0 {
		return false
	}
	return !slices.Contains([]int{http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound}, failed.Status)
}

// request returns req as it is to be sent.
func (f *fit) request(req *model.Request, asked Settings) *model.Request {
	if f.Settings == asked && f.quirks == 0 {
		return req
	}
	sent := *req
	sent.MaxTokens, sent.Reasoning, sent.Quirks, sent.Temperature = f.MaxTokens, f.Reasoning, f.quirks, nil
	if f.HasTemperature {
		sent.Temperature = &f.Temperature
	}
	return &sent
}
