package history_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	"github.com/runnel-dev/runnel/internal/testkit/historytest"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
)

func TestServeRefusesAHistoryThatIsNotItsStores(t *testing.T) {
	t.Parallel()
	project := e2etest.New(t, newWorld(t).config()+"store: {move_after: 0s}")
	redis := redistest.Start(t)
	own := historytest.PostgresURL(t)
	requireNoPassword := func(result e2etest.Result) {
		require.NotContains(t, result.Stdout+result.Stderr, historytest.Password)
	}
	server := project.Serve("--redis", redis.URL(), "--history", own)
	id := (&caller{Clients: server.Dial(), t: t}).run(succeeded, ask("hello"))
	awaitNoKeys(t, redis.Client(), id)
	requireNoPassword(server.Stop())

	wrongPassword := strings.Replace(own, historytest.Password, historytest.Password+"-not", 1)
	for cause, args := range map[string][]string{
		"start this one with the same --history": {"--redis", redis.URL()},
		"the store belongs to another history":   {"--redis", redis.URL(), "--history", historytest.PostgresURL(t)},
		"the history belongs to another store":   {"--redis", redistest.Start(t).URL(), "--history", own},
		"password":                               {"--redis", redis.URL(), "--history", wrongPassword},
		"URL":                                    {"--redis", redis.URL(), "--history", "my" + own},
	} {
		listeners := []string{"serve", "--listen", project.FreeAddr(), "--http", project.FreeAddr()}
		result := project.Run(append(listeners, args...)...)
		result.Fails(1, cause)
		requireNoPassword(result)
		t.Log(result.Stderr)
	}

	server.Restart()
	require.Equal(t, "re: HELLO", server.Dial().Wait(t, id).GetOutput(), "the refusals have changed nothing")
}
