package config

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/config/chainfile"
	"github.com/runnel-dev/runnel/mcppool"
)

// Choice holds the flags that say what a local run runs. Each may be empty.
type Choice struct {
	Agent    string
	Chain    string // a path, relative to the working directory
	Provider string
	Model    string
}

// OneShot returns the agent that a choice means, and a configuration for running it alone: it
// has that agent, the servers and providers that it can use, and no authentication, tenants or
// webhooks. It fails if any of those parts lacks a variable.
func (c *Config) OneShot(choice Choice) (*Config, *agent.Definition, error) {
	def, configured, err := c.choose(choice)
	if err != nil {
		return nil, nil, err
	}
	overrides := choice.Model != "" || choice.Provider != ""
	if overrides {
		def.Model, err = c.chooseModel(def, choice)
		if err != nil {
			return nil, nil, err
		}
	}

	local := &Config{
		Path: c.Path, Worker: c.Worker, Store: Empty().Store, secrets: c.secrets,
		Agents: map[string]*agent.Definition{def.Name: def}, Providers: map[string]Provider{},
		Servers: slices.DeleteFunc(slices.Clone(c.Servers), func(s mcppool.Server) bool { return !def.Uses(s.Name) }),
	}
	for _, ref := range ModelsOf(def) {
		name, _, _ := strings.Cut(ref, "/")
		local.Providers[name] = c.Providers[name]
	}
	err = c.missing(func(path []string) bool {
		switch {
		case within(path, "agents", def.Name):
			return configured && (choice.Model == "" || !within(path[2:], "model"))
		case within(path, "providers"):
			return len(path) > 1 && local.Providers[path[1]].Name != ""
		case within(path, "mcp_servers"):
			return len(path) > 1 && def.Uses(path[1])
		}
		return within(path, "worker", "harness_commands") && def.Harness != nil
	}).Err()
	if err == nil && def.Model == "" && chainfile.NeedsModel(def) {
		err = errors.New("the chain takes its model from the run: give --model provider/model")
	}
	if err = cmp.Or(err, c.checkBudget(def)); err != nil {
		return nil, nil, err
	}
	return local, def, nil
}

// choose returns a definition that the caller may change, and whether it is one of the file's.
func (c *Config) choose(choice Choice) (def *agent.Definition, configured bool, err error) {
	agents, all := sortedKeys(c.Agents), agent.Selector{"*"}
	switch {
	case choice.Agent != "" && choice.Chain != "":
		return nil, false, errors.New("give --agent or --chain, not both")
	case choice.Chain != "":
		def, err = chainfile.Load(choice.Chain, c.chainScope(all))
		if err != nil {
			return nil, false, err
		}
		def.Name = def.ChainID
		if !ValidName(def.Name) {
			def.Name = "chain"
		}
		return def, false, nil
	case choice.Agent != "" && c.Agents[choice.Agent] == nil:
		return nil, false, unknown("agent", choice.Agent, agents)
	case choice.Agent != "":
		return new(*c.Agents[choice.Agent]), true, nil
	case len(agents) == 1:
		return new(*c.Agents[agents[0]]), true, nil
	case choice.Model != "":
		return &agent.Definition{Name: "default", Tools: all, Tasks: agent.PlainTasks(agent.Task{})}, false, nil
	case len(agents) == 0:
		return nil, false, errors.New(
			"no agent is configured: give --model provider/model or --chain FILE, or run `runnel init`")
	}
	return nil, false, fmt.Errorf("choose with --agent (%s), --model provider/model or --chain FILE",
		strings.Join(agents, ", "))
}

// chooseModel fills in, from the agent's own model, the half that the flags leave out.
func (c *Config) chooseModel(def *agent.Definition, choice Choice) (string, error) {
	provider, name, _ := strings.Cut(def.Model, "/")
	if before, after, ok := strings.Cut(choice.Model, "/"); ok && choice.Provider == "" {
		provider, name = before, after
	} else {
		provider, name = cmp.Or(choice.Provider, provider), cmp.Or(choice.Model, name)
	}
	switch _, known := c.Providers[provider]; {
	case name == "":
		return "", errors.New("--model needs a model's name")
	case provider == "":
		return "", fmt.Errorf("give --model as provider/model, or add --provider (%s)",
			strings.Join(sortedKeys(c.Providers), ", "))
	case !known:
		return "", unknown("provider", provider, sortedKeys(c.Providers))
	}
	return provider + "/" + name, nil
}
