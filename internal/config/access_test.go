package config

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestNoEmptySettingLoosensTheRulesForTokens(t *testing.T) {
	t.Parallel()
	const start = "auth: {jwt: {jwks_url: 'https://id.example.com', issuer: i, "
	for settings, want := range map[string]string{
		"":                                       "audience: is required, unless client_ids is set",
		"audience: '${EMPTY}', client_ids: [c]":  "audience: cannot be empty",
		"client_ids: []":                         "client_ids: cannot be empty",
		"client_ids: [c, '${EMPTY}']":            "client_ids: cannot be empty",
		"audience: a, scope_prefix: '${EMPTY}'":  "scope_prefix: cannot be empty",
		"audience: a, scope_claim: {realm: all}": "scope_claim: expected a list",
	} {
		_, err := load(start+settings+"}}", env{"EMPTY": ""}, NeedAll)
		require.ErrorContains(t, err, want)
	}
	// A command that does not serve need not have the variables.
	mustLoad(t, start+"audience: '${A}', client_ids: ['${C}'], scope_prefix: '${P}'}}", nil, NeedNone)
}
