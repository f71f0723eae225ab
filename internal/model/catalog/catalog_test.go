package catalog

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/model"
)

func TestEveryRowIsSound(t *testing.T) {
	t.Parallel()
	_, err := time.Parse(time.DateOnly, Date())
	require.NoError(t, err)
	require.NotEmpty(t, rows())
	for key, row := range rows() {
		var m Model
		decoder := json.NewDecoder(strings.NewReader(row))
		decoder.DisallowUnknownFields()
		require.NoError(t, decoder.Decode(&m), key)
		require.Subset(t, Levels, m.Levels, key)
		if m.Shutdown != "" {
			_, err := time.Parse(time.DateOnly, m.Shutdown)
			require.NoError(t, err, key)
		}
	}
}

func TestANameFindsItsRow(t *testing.T) {
	t.Parallel()
	const profileARN = "arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-opus-5"
	for ref, row := range map[string]string{
		"openai/gpt-6-luna-2027-03-04":              "openai/gpt-6-luna",
		"openai/ft:gpt-4.1-2025-04-14:acme::AbC123": "openai/ft:gpt-4.1-2025-04-14",
		"anthropic/claude-sonnet-5-5-20270304":      "anthropic/claude-sonnet-5-5",
		"anthropic/claude-haiku-4-5-latest":         "anthropic/claude-haiku-4-5",
		"gemini/models/gemini-3.8-flash":            "gemini/gemini-3.8-flash",
		"vertex/claude-sonnet-5-5@20270304":         "vertex/claude-sonnet-5-5",
		"azure/GPT-6-Luna":                          "azure/gpt-6-luna",
		"openrouter/anthropic/claude-haiku-4.5":     "anthropic/claude-haiku-4-5",
		"openrouter/google/gemini-3.8-flash:nitro":  "gemini/gemini-3.8-flash",
		"bedrock/" + profileARN:                     "bedrock/us.anthropic.claude-opus-5",
	} {
		lookup := func(ref string) Model {
			service, name, _ := strings.Cut(ref, "/")
			return Lookup(service, name)
		}
		require.Contains(t, rows(), row)
		require.NotNil(t, lookup(ref).Price, ref)
		require.Equal(t, lookup(row), lookup(ref), ref)
	}
}

func TestNothingIsAssumed(t *testing.T) {
	t.Parallel()
	for _, c := range [][2]string{
		{"openai", "gpt-6-luna-next"}, {"openai", ""}, {"", "gpt-4o"}, {"", "openai/gpt-oss-120b"},
		{"ollama", "gemma-4-31b-it"},
		{"openrouter", "meta-llama/llama-4-scout"}, {"openrouter", "openai/gpt-6-luna:free"},
	} {
		require.Zero(t, Lookup(c[0], c[1]), c)
	}
	own := Lookup("anthropic", "claude-opus-5-5")
	for _, name := range []string{"claude-opus-5-5", "anthropic/claude-opus-5.5", "eu.anthropic.claude-opus-5-5-v1:0"} {
		require.Equal(t, Model{Levels: own.Levels, Temperature: Never}, Lookup("", name), name)
	}
}

func TestCost(t *testing.T) {
	t.Parallel()
	price := &Price{
		Rates: Rates{Input: 2, Output: 10, CacheRead: 1, CacheWrite: 3},
		Long:  &Rates{Input: 4, Output: 15}, Above: 1000, Tiers: map[string]float64{"flex": 0.5},
	}
	used := model.Usage{Input: 1000, CacheRead: 100, CacheWrite: 200, Output: 10}
	require.InDelta(t, 2200e-6, price.Cost(used, "unknown"), 1e-12)
	require.InDelta(t, 1100e-6, price.Cost(used, "flex"), 1e-12)
	require.InDelta(t, 4154e-6, price.Cost(model.Usage{Input: 1001, Output: 10}, ""), 1e-12)
	require.Zero(t, (*Price)(nil).Cost(used, ""))
}
