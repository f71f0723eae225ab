package main

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/internal/model/catalog"
)

func readModel(service, name string, row gjson.Result) catalog.Model {
	m := catalog.Model{
		ContextWindow: int(row.Get("max_input_tokens").Int()),
		MaxOutput:     int(row.Get("max_output_tokens").Int()),
		Levels:        readLevels(service, name, row),
		Shutdown:      row.Get("deprecation_date").Str,
		Price:         readPrice(row),
	}
	m.Temperature = readSampling(name, m.Levels, row)
	return m
}

// corrections are levels that the source lacks, from Groq's SDK and Pydantic AI's model profiles.
var corrections = []struct {
	models *regexp.Regexp
	levels string
}{
	{regexp.MustCompile(`^(openai|azure)/o[134]`), "low medium high"},
	{regexp.MustCompile(`^(openai|azure)/gpt-5\.6(-sol|-terra|-luna|$)`), "off low medium high xhigh max"},
	{regexp.MustCompile(`^(openai|azure)/gpt-5\.\d-chat`), "medium"},
	{regexp.MustCompile(`/gemini-3-pro`), "low high"},
	{regexp.MustCompile(`^gemini/gemma-4`), "minimal high"},
	{regexp.MustCompile(`^groq/openai/gpt-oss`), "low medium high"},
	{regexp.MustCompile(`^groq/qwen/qwen3\.8`), "off low medium high"},
	{regexp.MustCompile(`^xai/grok-4\.3`), "off low medium high"},
	{regexp.MustCompile(`^xai/grok-4\.[56]`), "low medium high"},
	{regexp.MustCompile(`^xai/grok-4\.7`), "low medium high xhigh"},
}

func readLevels(service, name string, row gjson.Result) []string {
	for _, c := range corrections {
		if c.models.MatchString(service + "/" + name) {
			return strings.Fields(c.levels)
		}
	}
	if listed := row.Get("reasoning_effort_levels"); listed.Exists() {
		return levelsWhere(func(level string) bool {
			return strings.Contains(listed.Raw, strconv.Quote(theirWord(level)))
		})
	}
	if !row.Get("supports_reasoning").Bool() {
		// A missing flag proves nothing in an incomplete row or a reseller's. Only a maker's complete row shows
		// that the model does not reason.
		described := row.Get("max_output_tokens").Exists() && row.Get("supports_function_calling").Bool()
		if described && slices.Contains([]string{"openai", "mistral", "xai"}, service) {
			return []string{}
		}
		return nil
	}
	return flaggedLevels(name, row)
}

func flaggedLevels(name string, row gjson.Result) []string {
	flag := func(level string) gjson.Result { return row.Get("supports_" + theirWord(level) + "_reasoning_effort") }
	flagged := func(level string) bool {
		if flag(level).Exists() {
			return flag(level).Bool()
		}
		return level == "low" || level == "medium" || level == "high"
	}
	switch claude := strings.Contains(name, "claude-"); {
	case claude && row.Get("supports_adaptive_thinking").Bool():
		turnsOff := !row.Get("thinking_always_on").Bool() || row.Get("supports_between_tools_thinking").Bool()
		return levelsWhere(func(level string) bool {
			return level == "off" && turnsOff || level != "minimal" && flagged(level)
		})
	case claude, strings.Contains(name, "gemini-2"): // these take a budget, into which any level converts
		return levelsWhere(func(level string) bool { return level != "off" || flag(level).Type != gjson.False })
	case flag("minimal").Exists():
		return levelsWhere(flagged)
	}
	return nil
}

// theirWord returns LiteLLM's name for a level.
func theirWord(level string) string { return strings.Replace(level, "off", "none", 1) }

func levelsWhere(keep func(level string) bool) []string {
	return slices.DeleteFunc(slices.Clone(catalog.Levels), func(level string) bool { return !keep(level) })
}

var openAIReasoner = regexp.MustCompile(`(^|[/.:])(gpt-[5-9]|o[1-9]\b)`)

func readSampling(name string, levels []string, row gjson.Result) catalog.Sampling {
	switch {
	case row.Get("supports_sampling_params").Type == gjson.False:
		return catalog.Never
	case strings.Contains(name, "claude-"):
		return catalog.WithoutReasoning
	case !openAIReasoner.MatchString(name) || len(levels) == 0:
		return catalog.Always
	case !slices.Contains(levels, "off"):
		return catalog.Never
	case row.Get("default_reasoning_effort").Str == "none":
		return catalog.WithoutReasoning
	}
	return catalog.ReasoningOff
}

var longContextKey = regexp.MustCompile(`"input_cost_per_token(_above_(\d+)k_tokens)"`)

func readPrice(row gjson.Result) *catalog.Price {
	// A price of 0 often means that the real one is missing. It counts as unknown, since a budget would never
	// run out at that price.
	if row.Get("input_cost_per_token").Float() == 0 || row.Get("output_cost_per_token").Float() == 0 {
		return nil
	}
	price := &catalog.Price{Rates: readRates(row, ""), Tiers: map[string]float64{}}
	if m := longContextKey.FindStringSubmatch(row.Raw); m != nil {
		thousands, _ := strconv.ParseInt(m[2], 10, 64) // the pattern allows only digits
		price.Long = new(readRates(row, m[1]))
		price.Above = 1000 * thousands
	}
	for _, tier := range []string{"flex", "priority", "ultrafast"} {
		if cost := row.Get("input_cost_per_token_" + tier).Float(); cost > 0 {
			price.Tiers[tier] = math.Round(100*cost/row.Get("input_cost_per_token").Float()) / 100
		}
	}
	return price
}

func readRates(row gjson.Result, suffix string) catalog.Rates {
	rate := func(key string, otherwise float64) float64 {
		for _, cost := range []float64{row.Get(key + suffix).Float(), row.Get(key).Float()} {
			if cost > 0 {
				return math.Round(cost*1e12) / 1e6
			}
		}
		return otherwise
	}
	input := rate("input_cost_per_token", 0)
	return catalog.Rates{
		Input: input, Output: rate("output_cost_per_token", 0),
		CacheRead:  rate("cache_read_input_token_cost", input),
		CacheWrite: rate("cache_creation_input_token_cost", input),
	}
}
