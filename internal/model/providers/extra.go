package providers

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/model/wire"
)

// gatewayFields are OpenRouter's on each protocol that it speaks: other models to turn to, and tools of its own.
const gatewayFields = " models plugins"

// These fields are not for [model.Request.Extra]: Runnel sets them, or they would change the form of the
// reply, keep a conversation at the provider, or give the model tools that no rule of the agent covers.
var (
	chatFields = strings.Fields(`model messages stream stream_options tools tool_choice functions function_call n
		max_tokens max_completion_tokens temperature reasoning_effort reasoning.effort response_format store modalities audio
		web_search_options search_parameters search_settings compound_custom` + gatewayFields)
	responsesFields = strings.Fields(`model input instructions prompt stream store background include tools tool_choice
		previous_response_id conversation max_output_tokens temperature reasoning.effort text.format` + gatewayFields)
	anthropicFields = strings.Fields(
		`model messages system stream tools tool_choice mcp_servers cache_control max_tokens
		temperature thinking.type thinking.budget_tokens output_config.effort output_config.format output_format` +
			gatewayFields)
	geminiFields = strings.Fields(
		`model contents systemInstruction tools toolConfig cachedContent continuationToken store
		generationConfig.responseModalities
		generationConfig.candidateCount generationConfig.maxOutputTokens generationConfig.temperature
		generationConfig.responseMimeType generationConfig.responseSchema generationConfig.responseJsonSchema
		generationConfig.thinkingConfig.thinkingLevel generationConfig.thinkingConfig.thinkingBudget`)
	converseFields = strings.Fields(`messages system toolConfig promptVariables outputConfig inferenceConfig.maxTokens
		inferenceConfig.temperature additionalModelRequestFields.tools additionalModelRequestFields.tool_choice
		additionalModelRequestFields.reasoning.effort additionalModelRequestFields.reasoning_effort
		additionalModelRequestFields.reasoning_config additionalModelRequestFields.reasoningConfig`)
)

// CheckExtra reports why extra cannot be a request's Extra at this provider.
func (c Config) CheckExtra(extra []byte) error {
	fields := gjson.ParseBytes(extra)
	if !fields.IsObject() {
		return errors.New("expected a mapping of request fields")
	}
	owned := protocols[c.Type].ownFields
	if c.IsCloud() { // whichever of its models gets the fields
		for _, r := range platforms[c.Type].routes {
			owned = slices.Concat(owned, protocols[r.protocol].ownFields)
		}
	}
	if found := findOwned(fields, "", owned); found != nil {
		return fmt.Errorf("cannot set %s, which Runnel controls on %s", strings.Join(found, " or "), c.Type)
	}
	return nil
}

// findOwned returns the paths in fields that are owned, or that would replace an object with owned members.
func findOwned(fields gjson.Result, prefix string, owned []string) (found []string) {
	for key, value := range fields.ForEach {
		path := prefix + key.Str
		isOwned := slices.ContainsFunc(owned, func(own string) bool {
			return wire.FieldKey(own) == wire.FieldKey(path)
		})
		holdsOwned := slices.ContainsFunc(owned, func(own string) bool {
			return strings.HasPrefix(wire.FieldKey(own), wire.FieldKey(path)+".")
		})
		if isOwned || holdsOwned && !value.IsObject() {
			found = append(found, path)
		} else if holdsOwned {
			found = append(found, findOwned(value, path+".", owned)...)
		}
	}
	return found
}
