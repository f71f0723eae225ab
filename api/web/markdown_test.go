package web_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestMarkdownRoute(t *testing.T) {
	t.Parallel()
	key, yaml := withKey("read")
	s := start(t, support, yaml)
	const route = "POST /console/markdown"
	bearer := []string{"Authorization", "Bearer " + key}
	s.call(t, 401, route, `{"texts":["a"]}`)

	reply := s.call(t, 200, route, `{"texts":["*a*","`+strings.Repeat(">", 100)+`",""]}`, bearer...)
	require.JSONEq(t, `[[{"tag":"p","children":[{"tag":"em","children":["a"]}]}], null, []]`,
		reply.Get("documents.#.blocks").Raw)

	for body, field := range map[string]string{
		`{"texts":[` + strings.Repeat(`"a",`, 200) + `"a"]}`: "texts",
		`{"texts":["` + strings.Repeat("a", 2<<20) + `"]}`:   "body",
		`{"texts":7}`: "body",
	} {
		require.Equal(t, field, s.call(t, 400, route, body, bearer...).Get("error.field").Str)
	}
}
