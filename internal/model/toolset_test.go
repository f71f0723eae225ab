package model_test

import (
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/model"
)

func TestAliasesArePortableAndDistinct(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	pieces := []string{"a", "_", ".", "-", "7", "é", " ", "\xff", strings.Repeat("x", 30)}
	names := map[string]string{}
	for range 5000 {
		var name string
		for range random.IntN(7) {
			name += pieces[random.IntN(len(pieces))]
		}
		alias := model.Alias(name)
		require.Regexp(t, `^[a-zA-Z_][a-zA-Z0-9_-]{0,63}$`, alias)
		if earlier, ok := names[alias]; ok {
			require.Equal(t, earlier, name)
		}
		names[alias] = name
	}
}

// Stored conversations and prompt caches depend on these staying as they are.
func TestAliasesAreStable(t *testing.T) {
	t.Parallel()
	require.Equal(t, "support__get-ticket", model.Alias("support__get-ticket"))
	require.Equal(t, "a_b_2e7336dc8e", model.Alias("a.b"))
}

type countingEncoder struct{ calls atomic.Int64 }

func (e *countingEncoder) EncodeTools([]model.Tool) model.Encoding {
	e.calls.Add(1)
	return model.Encoding{}
}

func TestToolsetIsEncodedOncePerEncoder(t *testing.T) {
	t.Parallel()
	tools := model.NewToolset([]model.Tool{{Name: "a"}})
	var first, second countingEncoder
	var wg sync.WaitGroup
	for range 16 {
		wg.Go(func() { tools.Encoded(&first); tools.Encoded(&second) })
	}
	wg.Wait()
	require.EqualValues(t, 1, first.calls.Load())
	require.EqualValues(t, 1, second.calls.Load())
}
