package providers

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/runnel-dev/runnel/internal/model"
	"github.com/runnel-dev/runnel/internal/model/anthropic"
	"github.com/runnel-dev/runnel/internal/model/catalog"
)

// Settings are what an agent asks of a model.
type Settings struct {
	Model          string
	MaxTokens      int
	Temperature    float64
	HasTemperature bool
	Reasoning      string
	HasTools       bool
}

// fit is how a request is sent, given what it asks for.
type fit struct {
	Settings
	protocol string
	quirks   model.Quirks
	levels   []string // of reasoning that the model takes; nil if they are not known

	noRoomToThink bool // why reasoning is left out
}

// Adapted returns a sentence for each of the settings that the model is known not to take as it is, or
// an error if the model cannot do what they ask at all.
func (c Config) Adapted(asked Settings) ([]string, error) {
	f, err := c.fit(asked)
	return c.changes(asked, f), err
}

// fit adapts settings to what is known of the model beforehand.
func (c Config) fit(asked Settings) (fit, error) {
	known := c.Model(asked.Model)
	name := cmp.Or(known.Like, asked.Model)
	f := fit{Settings: asked, protocol: c.Type, quirks: c.quirks(name), levels: known.Levels}
	if r := c.route(asked.Model); r != nil {
		f.protocol, f.quirks = r.protocol, f.quirks|r.quirks
		if r.noKey && c.APIKey != "" && c.BaseURL == "" { // a gateway may take one
			return f, fmt.Errorf(
				"an API key reaches only Gemini on Vertex AI: for %s, give the provider a project and no api_key, "+
					"and sign in to Google Cloud", asked.Model)
		}
	}
	f.levels = f.protocolLevels()
	f.Reasoning = nearestLevel(f.Reasoning, f.levels)

	forbidden := f.quirks.Has(model.NoEffortWithTools) && f.reasons() ||
		f.quirks.Has(model.NoReasoningWithTools) && f.Reasoning == ""
	if f.protocol == "openai-chat" && f.HasTools && forbidden && !f.turnReasoningOff() {
		return f, fmt.Errorf("%s takes no tools on openai-chat: give the provider the type openai-responses",
			asked.Model)
	}

	if limit := known.MaxOutput; limit > 0 && f.outputLimit() > limit {
		f.MaxTokens = limit
	}
	f.dropThinkingWithoutRoom()
	sampling := known.Temperature
	if f.protocol == "anthropic" {
		sampling = cmp.Or(sampling, catalog.WithoutReasoning)
	}
	if sampling == catalog.Never || sampling == catalog.WithoutReasoning && f.reasons() ||
		sampling == catalog.ReasoningOff && f.Reasoning != "off" {
		f.Temperature, f.HasTemperature = 0, false
	}
	if claudeFamily.MatchString(name) || f.protocol == converseProtocol {
		f.Temperature = min(f.Temperature, 1)
	}
	return f, nil
}

func (f *fit) reasons() bool { return f.Reasoning != "" && f.Reasoning != "off" }

// thinksOnBudget reports whether the output limit has to leave room for the least budget.
func (f *fit) thinksOnBudget() bool {
	return f.protocol == "anthropic" && f.quirks.Has(model.ThinkingBudget) && f.reasons()
}

func (f *fit) dropThinkingWithoutRoom() {
	if f.thinksOnBudget() && f.outputLimit() <= anthropic.MinBudget {
		f.Reasoning, f.noRoomToThink = "", true
	}
}

// turnReasoningOff reports whether that is a change, and one that the model may take.
func (f *fit) turnReasoningOff() bool {
	if f.Reasoning == "off" || f.levels != nil && !slices.Contains(f.levels, "off") {
		return false
	}
	f.Reasoning = "off"
	return true
}

// protocolLevels returns a model's levels without those that the protocol has no word for.
func (f *fit) protocolLevels() []string {
	lacking := protocols[f.protocol].lacksLevels
	if lacking == nil || f.quirks.Has(model.ThinkingBudget) {
		return f.levels
	}
	levels := f.levels
	if levels == nil {
		levels = catalog.Levels
	}
	return slices.DeleteFunc(slices.Clone(levels), func(level string) bool { return slices.Contains(lacking, level) })
}

// outputLimit returns the limit that is sent, or 0.
func (f *fit) outputLimit() int {
	if f.protocol == "anthropic" {
		return cmp.Or(f.MaxTokens, anthropic.DefaultMaxTokens)
	}
	return f.MaxTokens
}

// nearestLevel returns the level that is nearest to the one asked for, and the lower of two. A wish
// to reason is never met by turning reasoning off.
func nearestLevel(asked string, levels []string) string {
	at := slices.Index(catalog.Levels, asked)
	if at < 0 || levels == nil || slices.Contains(levels, asked) {
		return asked
	}
	for distance := 1; distance < len(catalog.Levels); distance++ {
		for _, i := range []int{at - distance, at + distance} {
			if i > 0 && i < len(catalog.Levels) && slices.Contains(levels, catalog.Levels[i]) {
				return catalog.Levels[i]
			}
		}
	}
	return ""
}

// changes says how what is sent differs from what was asked for.
func (c Config) changes(asked Settings, sent fit) (notes []string) {
	note := func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) }
	switch {
	case sent.Reasoning == "off" && asked.Reasoning != "off":
		note("reasoning is turned off, since the model cannot both reason and take tools on openai-chat; " +
			"it can on openai-responses")
	case sent.Reasoning == "off" && sent.quirks.Has(model.ThinksBetweenTools) && sent.protocol == "anthropic":
		note("reasoning off is sent as between_tools, the least that the model takes")
	case sent.Reasoning == asked.Reasoning:
	case sent.noRoomToThink:
		note("reasoning %s is left out, since the model can think only with max_tokens above %d",
			asked.Reasoning, anthropic.MinBudget)
	case sent.Reasoning != "":
		note("reasoning %s is sent as %s, the nearest level that the model takes", asked.Reasoning, sent.Reasoning)
	case asked.Reasoning != "off" || sent.levels == nil || len(sent.levels) > 0: // or it never reasons anyway
		note("reasoning %s is left out, since the model does not take it", asked.Reasoning)
	}
	if asked.HasTemperature && !sent.HasTemperature {
		note("temperature is left out, since the model does not take it%s", c.temperatureCondition(asked.Model))
	} else if asked.Temperature != sent.Temperature {
		note("temperature %v is sent as %v, the most that the model takes", asked.Temperature, sent.Temperature)
	}
	if asked.MaxTokens > sent.MaxTokens {
		note("max_tokens %d is sent as %d, the most that the model takes", asked.MaxTokens, sent.MaxTokens)
	}
	return notes
}

func (c Config) temperatureCondition(name string) string {
	if sampling := c.Model(name).Temperature; sampling == catalog.WithoutReasoning || sampling == catalog.ReasoningOff {
		return " unless reasoning is off"
	}
	return ""
}
