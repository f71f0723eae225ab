package config

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestAMonthlyBudgetThatCannotBeKeptIsRefused(t *testing.T) {
	t.Parallel()
	const start = `
providers: {p: {type: openai-chat, base_url: "http://127.0.0.1:1", models: {priced: {price: {input: 1, output: 1}}}}}
agents: {a: {model: p/priced}, b: {model: p/priced, fallback_models: [p/unpriced]}}
tenants: {narrow: {agents: [a]}, wide: {agents: ["*"]}}
monthly_budgets: `
	for budgets, want := range map[string]string{
		"{wide: {cost_usd: 1}}":                 "needs a price for p/unpriced",
		"{wide: {each_user: {cost_usd: 1}}}":    "needs a price for p/unpriced",
		"{wide: {users: {ann: {cost_usd: 1}}}}": "needs a price for p/unpriced",
		"{narrow: {cost_usd: 0}}":               "must be more than 0",
		"{narrow: {cost_usd: -1}}":              "cost_usd",
		"{narrow: {tokens: 0}}":                 "tokens",
		"{narow: {tokens: 1}}":                  `unknown tenant "narow"`,
		"{narrow: {users: {'': {tokens: 1}}}}":  "cannot be empty",
	} {
		_, err := load(start+budgets, nil, NeedAll)
		require.ErrorContains(t, err, want, budgets)
	}
	mustLoad(t, start+"{narrow: {cost_usd: 1}, wide: {tokens: 1, users: {ann: {}}}}", nil, NeedAll)
}
