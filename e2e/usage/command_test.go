package usage_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/cli"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
)

func TestTheCommandPrintsExactCostsAndNoFormula(t *testing.T) {
	t.Parallel()
	model := modeltest.Start(t, modeltest.Steps(modeltest.Say("done")))
	service := apptest.Start(t, configFor(model, "openai-chat"), app.Options{})
	for _, user := range []string{"=1+1", "ann", "ann"} {
		service.Do(t, runFor(user))
	}
	usage := func(args ...string) []string {
		var out strings.Builder
		require.Zero(t, cli.Run(t.Context(), cli.Process{
			Args:      append([]string{"usage", "--server", service.Addr, "--from", "2000-01-01"}, args...),
			Stdout:    &out,
			Stderr:    t.Output(),
			LookupEnv: func(string) (string, bool) { return "", false },
		}))
		return strings.Split(strings.TrimSpace(out.String()), "\n")
	}
	require.Equal(t, []string{
		"'=1+1,p/m,1,1,10,5,0,0,0,0.150000000,0,0,0,0.000000000,0",
		"ann,p/m,2,2,20,10,0,0,0,0.300000000,0,0,0,0.000000000,0",
	}, usage("--by", "model,user", "--csv")[1:])
	require.Equal(t, strings.Fields("Total 3 0 3 30 15 $0.4500"), strings.Fields(usage("--by", "user")[3]))
	row := usage("--by", "agent", "--user", "ann", "--json")[0]
	require.Contains(t, row, `"cost_nano_usd":"300000000"`)
	require.Contains(t, row, `"estimated_calls":"0"`)
}
