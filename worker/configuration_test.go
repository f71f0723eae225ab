package worker

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/mcppool"
)

func TestWhichReloadsCountAsRenames(t *testing.T) {
	t.Parallel()
	at := func(name, url string) mcppool.Server { return mcppool.Server{Name: name, URL: url} }
	withToken := mcppool.Server{Name: "b", URL: "x", BearerToken: "other"}
	for name, test := range map[string]struct {
		reloads [][]mcppool.Server
		want    string
	}{
		"the same address":    {[][]mcppool.Server{{at("b", "x")}}, "b__pay"},
		"twice in a row":      {[][]mcppool.Server{{at("b", "x")}, {at("c", "x")}}, "c__pay"},
		"and back again":      {[][]mcppool.Server{{at("b", "x")}, {at("a", "x")}}, "a__pay"},
		"another address":     {[][]mcppool.Server{{at("b", "y")}}, "a__pay"},
		"other credentials":   {[][]mcppool.Server{{withToken}}, "a__pay"},
		"two that would do":   {[][]mcppool.Server{{at("b", "x"), at("c", "x")}}, "a__pay"},
		"the old one remains": {[][]mcppool.Server{{at("a", "x"), at("b", "x")}}, "a__pay"},
	} {
		config := newConfiguration(Settings{Servers: []mcppool.Server{at("a", "x")}}, nil)
		for _, servers := range test.reloads {
			config = newConfiguration(Settings{Servers: servers}, config)
		}
		require.Equal(t, test.want, config.presentName("a__pay"), name)
	}
}
