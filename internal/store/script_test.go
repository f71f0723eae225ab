package store_test

import (
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/testkit/redistest"
)

var errRefused = errors.New("refused")

// The tests name lines of these files.
var testScript = store.NewScript(store.Source{
	Dir:       "pkg",
	Constants: map[string]any{"GREETING": "hello", "MOST": 3},
	Libraries: []string{"lua/lib.lua"},
	Finish:    []string{"lua/finish.lua"},
	Refusals:  map[string]error{"refused": errRefused},
	Files: fstest.MapFS{
		"lua/lib.lua": {Data: []byte(`local COUNT = PREFIX .. 'count'
local function add(amount)
  local sum = call('INCRBY', COUNT, amount)
  on_failure(function() call('DECRBY', COUNT, amount) end)
  return sum
end`)},
		"lua/finish.lua": {Data: []byte(`-- This is outside every step.
assert(setting ~= 'broken', 'broken finish')`)},
		"lua/ops/faults.lua": {Data: []byte(`function operations.index_nil(record)
  add(100)
  return {'ok', cjson.decode(record).missing.field}
end
function operations.raise()
  error('raised')
end
function operations.go_on()
  try('LPUSH', META, 'x')
  guard(add, 'many')
  return {'ok'}
end
function operations.undo_with_own_variable(amount)
  call('INCRBY', COUNT, amount)
  on_failure(function() call('DECRBY', COUNT, amount) end)
  error('raised')
end`)},
		"lua/ops/sound.lua": {Data: []byte(`function operations.add(amount)
  return {'ok', add(amount)}
end
function operations.reply(status)
  return {status, GREETING, MOST}
end
function operations.lists(empty, nested, long)
  return {'ok', #list_values(empty), list_values(list_values(nested)[2]), #list_values(long)}
end`)},
	},
})

func onBoth(t *testing.T, test func(*testing.T, *store.Runner)) {
	t.Parallel()
	redistest.OnBoth(t, func(t *testing.T, opts store.Options) {
		test(t, redistest.Open(t, opts).First().Runner(testScript))
	})
}

func TestAnErrorNamesItsFileAndLine(t *testing.T) {
	onBoth(t, func(t *testing.T, runner *store.Runner) {
		for line, op := range map[string]store.Op{
			"pkg/lua/ops/faults.lua:3: ":       store.NewOp("index_nil", `{"a":1}`),
			"pkg/lua/ops/faults.lua:6: raised": store.NewOp("raise"),
			"pkg/lua/lib.lua:3: ":              store.NewOp("add", "many"), // Redis refuses the command
		} {
			_, err := runner.Call(t.Context(), op.Name, op.Args...)
			require.ErrorIs(t, err, store.ErrScript)
			require.ErrorContains(t, err, line)
		}

		runner.SetSetting("broken")
		_, err := runner.Call(t.Context(), "add", 1)
		require.ErrorIs(t, err, store.ErrScript)
		require.ErrorContains(t, err, "pkg/lua/finish.lua:2: broken finish")
	})
}

func TestAProblemIsLoggedOnceWithItsFileAndLine(t *testing.T) {
	t.Parallel()
	redistest.OnBoth(t, func(t *testing.T, opts store.Options) {
		var log strings.Builder
		opts.Logger = slog.New(slog.NewTextHandler(&log, nil))
		opts.MaxMemory = 1 << 30 // so that nothing else is logged
		runner := redistest.Open(t, opts).First().Runner(testScript)
		problems := 0
		runner.OnProblem = func() { problems++ }
		for range 2 {
			_, err := runner.Call(t.Context(), "go_on")
			require.NoError(t, err)
		}
		require.Equal(t, 2, problems)
		if opts.InProcess { // miniredis gives the line within try, so there the command and the key must do
			require.Contains(t, log.String(), "LPUSH runnel:{0}:meta: internal/store/lua/steps.lua:")
		} else {
			require.Contains(t, log.String(), "LPUSH runnel:{0}:meta: pkg/lua/ops/faults.lua:9: ")
		}
		require.Contains(t, log.String(), "many: pkg/lua/lib.lua:3: ")
	})
}

func TestAFailedOperationIsUndoneAndHarmsNoOther(t *testing.T) {
	onBoth(t, func(t *testing.T, runner *store.Runner) {
		results, err := runner.CallAll(t.Context(), []store.Op{
			store.NewOp("add", 1),
			store.NewOp("undo_with_own_variable", 10),
			store.NewOp("index_nil", "{}"),
			store.NewOp("no_such"),
			store.NewOp("add", 1),
		})
		require.NoError(t, err)
		for _, failed := range []int{1, 2, 3} {
			_, err = results.At(failed)
			require.ErrorIs(t, err, store.ErrScript)
		}
		reply, err := results.At(4)
		require.NoError(t, err)
		require.Equal(t, store.Reply{int64(2)}, reply)
	})
}

func TestARefusalIsItsErrorAndAnUnknownOneIsNoSuccess(t *testing.T) {
	onBoth(t, func(t *testing.T, runner *store.Runner) {
		reply, err := runner.Call(t.Context(), "reply", "refused")
		require.ErrorIs(t, err, errRefused)
		require.Equal(t, store.Reply{"hello", int64(3)}, reply)
		_, err = runner.Call(t.Context(), "reply", "not_today")
		require.ErrorContains(t, err, `unknown refusal "not_today"`)
	})
}

func TestAListCanBeEmptyNestedOrLongerThanLuasStack(t *testing.T) {
	onBoth(t, func(t *testing.T, runner *store.Runner) {
		nested := store.List{"first", store.List{"a", "", true}}
		reply, err := runner.Call(t.Context(), "lists", store.List{}, nested, store.ListOf(make([]int, 20_000)))
		require.NoError(t, err)
		var empty, long int
		var inner []string
		reply.Scan(&empty, &inner, &long)
		require.Equal(t, []any{0, []string{"a", "", "1"}, 20_000}, []any{empty, inner, long})
	})
}

func TestRunnersShareConnectionsAndEachCallGetsItsOwnReply(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	partition := redistest.OpenURL(t, server.URL()).First()
	runners := []*store.Runner{partition.Runner(testScript), partition.Runner(testScript), partition.Runner(testScript)}
	var calls sync.WaitGroup
	for i := range 600 {
		calls.Go(func() {
			list := store.ListOf(make([]int, i))
			reply, err := runners[i%3].Call(t.Context(), "lists", list, store.List{"", list}, list)
			var length int
			reply.Scan(&length)
			assert.NoError(t, err)
			assert.Equal(t, i, length)
		})
	}
	calls.Wait()
	// The pool's three idle connections, one that it may add, the subscription and this client.
	connections := strings.Count(server.Client().ClientList(t.Context()).Val(), "\n")
	require.LessOrEqual(t, connections, 6)
}
