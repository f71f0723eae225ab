package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/base/secret"
	"github.com/runnel-dev/runnel/internal/cli/terminal"
	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/providers"
	"github.com/runnel-dev/runnel/internal/model/trial"
)

// This file holds the checks of --models and --model, which have real models make a tool call.

// trialsAtOnce is how many trials one provider gets at a time. It is low enough for the lowest tiers of rate limits.
const trialsAtOnce = 4

// modelTrial is a model with one set of settings, and the agents that use it with those settings.
type modelTrial struct {
	ref      string // provider/model
	settings model.Request
	agents   []string
}

// trialsOf returns a trial for each distinct model and settings that the agents use, sorted by model.
func trialsOf(cfg *config.Config) []modelTrial {
	var trials []modelTrial
	add := func(agentName, ref string, settings model.Request) {
		i := slices.IndexFunc(trials, func(t modelTrial) bool {
			return t.ref == ref && reflect.DeepEqual(t.settings, settings)
		})
		if i < 0 {
			trials = append(trials, modelTrial{ref: ref, settings: settings, agents: []string{agentName}})
		} else if !slices.Contains(trials[i].agents, agentName) {
			trials[i].agents = append(trials[i].agents, agentName)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Agents)) {
		definition := cfg.Agents[name]
		for _, task := range definition.Tasks {
			for _, ref := range modelsOfTask(definition, task) {
				add(name, ref, trialSettings(definition, task, ref))
			}
		}
	}
	slices.SortStableFunc(trials, func(a, b modelTrial) int { return strings.Compare(a.ref, b.ref) })
	return trials
}

// trialSettings returns a model request, still without messages or tools, like those that a task sends to a model.
func trialSettings(definition *agent.Definition, task agent.Task, ref string) model.Request {
	provider, name, _ := strings.Cut(ref, "/")
	extra := definition.ExtraBodies[ref]
	if extra == nil {
		extra = definition.ExtraBodies[provider]
	}
	settings := settingsOf(task, true)
	return model.Request{
		Model:        name,
		MaxTokens:    settings.MaxTokens,
		Temperature:  task.Temperature,
		Reasoning:    settings.Reasoning,
		OutputSchema: definition.OutputSchema,
		Extra:        extra,
		CacheKey:     "runnel-check",
	}
}

// checkNamedModels tries the models of --model. It needs no configuration, and takes only the providers from one.
func (c *checker) checkNamedModels(ctx context.Context) error {
	cfg, err := c.inv.loadOptionalConfig(*c.configPath)
	if err != nil {
		return err
	}
	slices.Sort(c.models)
	var trials []modelTrial
	for _, ref := range slices.Compact(c.models) {
		if err := cfg.CheckModel(ref); err != nil {
			return err
		}
		_, name, _ := strings.Cut(ref, "/")
		trials = append(trials, modelTrial{ref: ref, settings: model.Request{Model: name}})
	}
	c.tryModels(ctx, cfg, trials)
	if c.errorCount > 0 {
		return fmt.Errorf("%s failed", counted(c.errorCount, "model"))
	}
	return ctx.Err()
}

// tryModels runs trials side by side, and then reports them in their order.
func (c *checker) tryModels(ctx context.Context, cfg *config.Config, trials []modelTrial) {
	redactor := secret.New(cfg.Secrets()...)
	findings := make([]finding, len(trials))
	var all sync.WaitGroup
	for name, provider := range cfg.Providers {
		if provider.Session != nil {
			provider.Session.OnSecret(redactor.AddTransient)
		}
		all.Go(func() {
			var group errgroup.Group
			group.SetLimit(min(trialsAtOnce, cmp.Or(provider.Limits.Concurrency, trialsAtOnce)))
			for i, t := range trials {
				if !strings.HasPrefix(t.ref, name+"/") {
					continue
				}
				group.Go(func() error {
					findings[i] = t.run(ctx, provider.Config, c.modelTimeout, redactor)
					return nil
				})
			}
			_ = group.Wait() // a trial that fails makes a finding, not an error
		})
	}
	all.Wait()
	if ctx.Err() != nil {
		return
	}
	for _, f := range findings {
		c.reportFinding(f)
	}
}

func (t modelTrial) run(
	ctx context.Context, settings providers.Config, timeout time.Duration, redactor *secret.Redactor,
) finding {
	tooSlow := fmt.Errorf("no answer within %v; --model-timeout allows more", timeout)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, tooSlow)
	defer cancel()

	began := time.Now()
	price := settings.Model(t.settings.Model).Price
	var result trial.Result
	provider, err := providers.New(settings)
	if err == nil {
		result, err = trial.Run(ctx, provider, t.settings, price)
	}

	f := finding{Level: levelOK, Subject: "model " + t.ref}
	if t.agents != nil {
		f.Subject += " (" + strings.Join(t.agents, ", ") + ")"
	}
	outcome := fmt.Sprintf("called a tool and took its result in %v", time.Since(began).Round(time.Millisecond))
	if err != nil {
		f.Level = levelError
		outcome = strings.TrimPrefix(err.Error(), settings.Name+": ")
	}
	parts := append([]string{outcome}, result.Adapted...)
	if err == nil || result.Usage != (model.Usage{}) {
		parts = append(parts, costText(result, price != nil))
	}
	f.Message = terminal.OneLine(redactor.String(strings.Join(parts, "; ")))
	return f
}

func costText(result trial.Result, priced bool) string {
	tokens := fmt.Sprintf("%d tokens in, %d out", result.Usage.Input, result.Usage.Output)
	switch {
	case result.Usage == model.Usage{}:
		return "it reported no usage"
	case !priced:
		return tokens + ", at no known price"
	}
	return fmt.Sprintf("%s, $%.6f", tokens, result.CostUSD)
}
