package api

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/config"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// This file checks a run's settings against its agent and its caller.

// checkBudget refuses money that could not be counted.
func checkBudget(field string, cfg *config.Config, definition *agent.Definition, budget *runnelv1.Budget) error {
	if cost := budget.GetCostUsd(); budget.GetTokens() < 0 || !(cost >= 0) || math.IsInf(cost, 0) {
		return invalid(field, "must be a finite number, and not negative")
	}
	if budget.GetCostUsd() > 0 && definition != nil {
		for _, ref := range config.ModelsOf(definition) {
			if cfg.Model(ref).Price == nil {
				return refuse(codes.FailedPrecondition, "MODEL_HAS_NO_PRICE",
					"the model %q has no price in the model table or the configuration; use a budget in tokens", ref).
					about(field + ".cost_usd")
			}
		}
	}
	return nil
}

// checkWithinAgent refuses a budget above the agent's own.
func checkWithinAgent(definition *agent.Definition, budget *runnelv1.Budget) error {
	if definition.BudgetTokens > 0 && budget.GetTokens() > definition.BudgetTokens ||
		definition.BudgetUSD > 0 && budget.GetCostUsd() > definition.BudgetUSD {
		return invalid("budget", "is above the agent's own, which a request can only lower")
	}
	return nil
}

// findAgent treats an agent that the tenant is not granted as one that does not exist.
func findAgent(cfg *config.Config, who *Identity, name string) (*agent.Definition, error) {
	if err := require("agent", name); err != nil {
		return nil, err
	}
	if grants, _ := cfg.Tenant(who.Tenant); grants.Allows(name) && cfg.Agents[name] != nil {
		return cfg.Agents[name], nil
	}
	return nil, refuse(codes.NotFound, "AGENT_NOT_FOUND", "there is no agent %q; there are: %s",
		name, strings.Join(grantedAgents(cfg, who), ", ")).about("agent")
}

func grantedAgents(cfg *config.Config, who *Identity) []string {
	grants, _ := cfg.Tenant(who.Tenant)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(cfg.Agents)), func(name string) bool {
		return !grants.Allows(name)
	})
}

// actingUser returns the end user of a request. A credential that names one cannot act for another.
func actingUser(who *Identity, user string) (string, error) {
	if user == "" {
		return who.User, nil
	} else if !who.sees(user) {
		return "", refuse(codes.PermissionDenied, "OTHER_USER", "the credential is for another user").about("user")
	}
	return user, checkName("user", user)
}

// checkSettings checks all of a request but its input, and puts it in its stored form.
func checkSettings(cfg *config.Config, who *Identity, r *runnelv1.CreateRunRequest) (*agent.Definition, error) {
	definition, err := findAgent(cfg, who, r.GetAgent())
	if err != nil {
		return nil, err
	}
	r.User, err = actingUser(who, r.GetUser())
	if err != nil {
		return nil, err
	}
	if r.GetModel() != "" && !definition.Lists(r.GetModel()) {
		choices := slices.Concat([]string{definition.Model}, definition.Models, definition.Fallbacks)
		return nil, invalid("model", "the agent does not list %q; it lists: %s",
			agent.Cut(r.GetModel(), 100), strings.Join(choices, ", "))
	}
	return definition, cmp.Or(
		checkName("session_id", r.GetSessionId()),
		checkName("request_id", r.GetRequestId()),
		checkLabels(r.GetLabels()),
		checkVariables("variables", r.GetVariables()),
		checkEnum("on_busy", int32(r.GetOnBusy()), runnelv1.BusyPolicy_name),
		checkEnum("on_ask", int32(r.GetOnAsk()), runnelv1.AskPolicy_name),
		checkLimits(cfg, definition, r),
		checkTools(cfg, definition, r),
		checkCallerTools(r.GetCallerTools()),
		checkAttachments(r),
		checkOutputSchema(definition, r.GetOutputSchemaJson()),
	)
}

func checkLimits(cfg *config.Config, definition *agent.Definition, r *runnelv1.CreateRunRequest) error {
	steps, timeout := definition.Limits()
	switch {
	case r.GetMaxSteps() < 0 || int(r.GetMaxSteps()) > steps:
		return invalid("max_steps", "must be from 1 to the agent's limit of %d", steps)
	case r.GetTimeout().AsDuration() > timeout:
		return invalid("timeout", "is above the agent's limit of %v", timeout)
	}
	return cmp.Or(checkDuration("timeout", r.GetTimeout()), checkBudget("budget", cfg, definition, r.GetBudget()),
		checkWithinAgent(definition, r.GetBudget()))
}

func checkTools(cfg *config.Config, definition *agent.Definition, r *runnelv1.CreateRunRequest) error {
	if len(r.GetTools()) > maxListed || len(r.GetOperationIds()) > maxListed {
		return tooLarge("tools", "tools and operation_ids can each have %d entries", maxListed)
	}
	// A name that matches nothing is most likely a slip, and one in an exclusion would leave the tool allowed.
	check := func(field, name string, wholeServer bool) error {
		server, _, oneTool := strings.Cut(agent.ToolName(name), "__")
		if !slices.Contains(cfg.ServersOf(definition), server) ||
			oneTool && !definition.Tools.Has(agent.ToolName(name)) || !oneTool && !wholeServer {
			return invalid(field, "the agent has no tool or server %q", agent.Cut(name, 100))
		}
		return checkName(field, name)
	}
	onlyExclusions := len(r.GetTools()) > 0
	for _, item := range r.GetTools() {
		name, excludes := strings.CutPrefix(item, "!")
		if err := check("tools", name, true); name != "*" && err != nil {
			return err
		}
		onlyExclusions = onlyExclusions && excludes
	}
	if onlyExclusions {
		r.Tools = append(r.Tools, "*")
	}
	for name, id := range maps.Clone(r.GetOperationIds()) {
		if err := cmp.Or(check("operation_ids", name, false), require("operation_ids", id)); err != nil {
			return err
		}
		delete(r.OperationIds, name)
		r.OperationIds[agent.ToolName(name)] = id
	}
	return nil
}

func checkCallerTools(tools []*runnelv1.CallerTool) error {
	size := 0
	for i, tool := range tools {
		name := tool.GetName()
		size += len(tool.GetDescription()) + len(tool.GetInputSchemaJson())
		if i == maxListed || size > maxSettings {
			return tooLarge("caller_tools", "has more than %d tools or 512 KiB", maxListed)
		}
		// Without "__" a name cannot be taken for that of a server's tool.
		if !callerName.MatchString(name) || strings.Contains(name, "__") {
			return invalid("caller_tools.name", `%q must be 1 to 64 letters, digits, "_" or "-", without "__"`,
				agent.Cut(name, 100))
		}
		if slices.ContainsFunc(tools[:i], func(other *runnelv1.CallerTool) bool { return other.GetName() == name }) {
			return invalid("caller_tools.name", "%q is declared twice", name)
		}
		if schema := tool.GetInputSchemaJson(); schema != "" {
			if err := checkJSON("caller_tools.input_schema_json", schema, true); err != nil {
				return err
			}
		}
	}
	return nil
}

func checkOutputSchema(definition *agent.Definition, schema string) error {
	const field = "output_schema_json"
	switch {
	case schema == "":
		return nil
	case len(definition.OutputSchema) > 0:
		return invalid(field, "the agent has an output schema of its own")
	case len(schema) > maxSettings:
		return tooLarge(field, "is larger than 512 KiB")
	}
	if err := checkJSON(field, schema, true); err != nil {
		return err
	}
	if _, err := agent.CompileSchema([]byte(schema)); err != nil {
		return invalid(field, "%v", err)
	}
	return nil
}
