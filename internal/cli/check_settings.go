package cli

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/config/chainfile"
	"github.com/runnel-dev/runnel/internal/model/catalog"
	"github.com/runnel-dev/runnel/internal/model/providers"
)

// shutdownWarningDays is how long before a model is retired check starts to say so.
const shutdownWarningDays = 90

// checkShutdowns only warns, because the table may be older than what it describes.
func (c *checker) checkShutdowns(cfg *config.Config) {
	var refs []string
	for _, definition := range cfg.Agents {
		refs = append(refs, config.ModelsOf(definition)...)
	}
	slices.Sort(refs)
	today := time.Now().UTC()
	for _, ref := range slices.Compact(refs) {
		warn := func(message string) { c.report(finding{Level: "warning", Subject: "model " + ref, Message: message}) }
		provider, _, _ := strings.Cut(ref, "/")
		switch known := cfg.Model(ref); {
		case known.Shutdown == "":
			if known.ContextWindow == 0 && known.Price == nil && cfg.Providers[provider].Hosted() {
				warn("not in the table of " + catalog.Date() +
					", so its cost is not counted; it may be new, misspelt or retired, " +
					"or a deployment that needs models.NAME.like")
			}
		case known.Shutdown <= today.Format(time.DateOnly):
			warn("retired: it was shut down on " + known.Shutdown)
		case known.Shutdown <= today.AddDate(0, 0, shutdownWarningDays).Format(time.DateOnly):
			warn("it will be shut down on " + known.Shutdown)
		}
	}
}

// checkSettings reports what an agent asks of its models that they do not take.
func (c *checker) checkSettings(cfg *config.Config, subject string, definition *agent.Definition) {
	if definition.Harness != nil { // the CLI writes the requests
		return
	}
	reported := map[string]bool{}
	report := func(level, ref, message string) {
		message = ref + ": " + message
		if !reported[message] {
			reported[message] = true
			c.report(finding{Level: level, Subject: subject, Message: message})
		}
	}
	hasTools := len(cfg.ServersOf(definition)) > 0
	for _, task := range definition.Tasks {
		asked := settingsOf(task, hasTools)
		for _, ref := range modelsOfTask(definition, task) {
			provider, name, _ := strings.Cut(ref, "/")
			asked.Model = name
			changes, err := cfg.Providers[provider].Adapted(asked)
			if err != nil {
				report("error", ref, err.Error())
				continue
			}
			for _, change := range changes {
				report("warning", ref, change)
			}
		}
	}
}

// settingsOf leaves out what a macro gives, which only a run can tell.
func settingsOf(task agent.Task, agentHasTools bool) providers.Settings {
	asked := providers.Settings{HasTools: agentHasTools && task.Handler == agent.Chat && len(task.Tools) > 0}
	asked.MaxTokens, _ = strconv.Atoi(task.MaxTokens)
	asked.Temperature, asked.HasTemperature = *cmp.Or(task.Temperature, new(0.0)), task.Temperature != nil
	if level := agent.ReasoningLevel(task.Reasoning); slices.Contains(catalog.Levels, level) {
		asked.Reasoning = level
	}
	return asked
}

func modelsOfTask(definition *agent.Definition, task agent.Task) (refs []string) {
	alone := *definition
	alone.Tasks = []agent.Task{task}
	for _, runModel := range append([]string{definition.Model}, definition.Models...) {
		refs = append(refs, chainfile.Models(&alone, runModel)...)
	}
	if len(refs) == 0 { // the task calls no model
		return nil
	}
	return append(refs, definition.Fallbacks...)
}
