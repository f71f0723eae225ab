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

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/runnel-dev/runnel/internal/base/secret"
	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/providers"
	"github.com/runnel-dev/runnel/internal/model/trial"
)

// trialsAtOnce is for each provider, and is few enough for the lowest tiers of rate limits.
const trialsAtOnce = 4

// modelChoice is the flags of check that make it call models.
type modelChoice struct {
	all     bool
	refs    []string
	timeout time.Duration
}

func modelFlags(cmd *cobra.Command) *modelChoice {
	m, flags := &modelChoice{}, cmd.Flags()
	flags.BoolVar(&m.all, "models", false, "also make one small, paid tool call on each of the agents' models")
	flags.StringArrayVar(&m.refs, "model", nil,
		"make that call on this `provider/model`, and check nothing else; may be repeated")
	flags.DurationVar(&m.timeout, "model-timeout", time.Minute, "how long each model may take")
	return m
}

func (m *modelChoice) validate(offline bool) error {
	switch {
	case offline && (m.all || m.refs != nil):
		return usagef("--offline cannot go with --models or --model, which call models")
	case m.timeout <= 0:
		return usagef("--model-timeout must be more than 0")
	}
	return nil
}

// modelTrial is a model with one set of settings, and the agents that ask for those.
type modelTrial struct {
	ref      string
	settings model.Request
	agents   []string
}

// trialsOf returns one for each distinct way in which the agents ask a model, in the order of the models.
func trialsOf(cfg *config.Config) (trials []modelTrial) {
	add := func(agent, ref string, settings model.Request) {
		i := slices.IndexFunc(trials, func(t modelTrial) bool {
			return t.ref == ref && reflect.DeepEqual(t.settings, settings)
		})
		if i < 0 {
			trials = append(trials, modelTrial{ref: ref, settings: settings, agents: []string{agent}})
		} else if !slices.Contains(trials[i].agents, agent) {
			trials[i].agents = append(trials[i].agents, agent)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(cfg.Agents)) {
		definition := cfg.Agents[name]
		for _, task := range definition.Tasks {
			asked := settingsOf(task, true)
			for _, ref := range modelsOfTask(definition, task) {
				provider, modelName, _ := strings.Cut(ref, "/")
				settings := model.Request{
					Model: modelName, MaxTokens: asked.MaxTokens, Temperature: task.Temperature,
					Reasoning:    asked.Reasoning,
					OutputSchema: definition.OutputSchema, Extra: definition.ExtraBodies[ref], CacheKey: "runnel-check",
				}
				if settings.Extra == nil {
					settings.Extra = definition.ExtraBodies[provider]
				}
				add(name, ref, settings)
			}
		}
	}
	slices.SortStableFunc(trials, func(a, b modelTrial) int { return strings.Compare(a.ref, b.ref) })
	return trials
}

// checkNamedModels needs no file, and takes only its providers from one.
func (c *checker) checkNamedModels(ctx context.Context, path string, choice *modelChoice) error {
	cfg, err := loadOptional(path)
	if err != nil {
		return err
	}
	var trials []modelTrial
	for _, ref := range slices.Compact(slices.Sorted(slices.Values(choice.refs))) {
		if err := cfg.CheckModel(ref); err != nil {
			return err
		}
		_, name, _ := strings.Cut(ref, "/")
		trials = append(trials, modelTrial{ref: ref, settings: model.Request{Model: name}})
	}
	c.tryModels(ctx, cfg, trials, choice.timeout)
	if c.errors > 0 {
		return fmt.Errorf("%s failed", counted(c.errors, "model"))
	}
	return ctx.Err()
}

// tryModels runs trials side by side, and reports them in their order.
func (c *checker) tryModels(ctx context.Context, cfg *config.Config, trials []modelTrial, timeout time.Duration) {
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
				if strings.HasPrefix(t.ref, name+"/") {
					group.Go(func() error {
						findings[i] = t.run(ctx, provider.Config, timeout, redactor)
						return nil
					})
				}
			}
			_ = group.Wait() // a failure is a finding
		})
	}
	all.Wait()
	if ctx.Err() != nil {
		return
	}
	for _, f := range findings {
		c.report(f)
	}
}

func (t modelTrial) run(
	ctx context.Context, c providers.Config, timeout time.Duration, redactor *secret.Redactor,
) finding {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout,
		fmt.Errorf("no answer within %v; --model-timeout allows more", timeout))
	defer cancel()
	f := finding{Level: "ok", Subject: "model " + t.ref}
	if t.agents != nil {
		f.Subject += " (" + strings.Join(t.agents, ", ") + ")"
	}

	var result trial.Result
	began, price := time.Now(), c.Model(t.settings.Model).Price
	provider, err := providers.New(c)
	if err == nil {
		result, err = trial.Run(ctx, provider, t.settings, price)
	}
	parts := []string{fmt.Sprintf("called a tool and took its result in %v", time.Since(began).Round(time.Millisecond))}
	if err != nil {
		f.Level, parts[0] = "error", strings.TrimPrefix(err.Error(), c.Name+": ")
	}
	parts = append(parts, result.Adapted...)
	if err == nil || result.Usage != (model.Usage{}) {
		parts = append(parts, costText(result, price != nil))
	}
	f.Message = oneLine(redactor.String(strings.Join(parts, "; ")), 0)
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
