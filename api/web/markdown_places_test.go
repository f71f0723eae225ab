package web

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/service"
)

func TestABusyParserAsksForAnotherTry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		parser := newMarkdownParser()
		done := make(chan struct{})
		defer close(done)
		stall := func() error {
			<-done
			return nil
		}
		for range parsesAtOnce {
			go func() { assert.NoError(t, parser.places.with(context.WithoutCancel(t.Context()), "a", stall)) }()
		}
		synctest.Wait()

		_, err := parser.parse(t.Context(), "a", []string{"*a*"})
		var refusal *service.Error
		require.ErrorAs(t, err, &refusal)
		require.Equal(t, "FRONTEND_BUSY", refusal.Reason)

		documents, err := parser.parse(t.Context(), "b", []string{"*a*"})
		require.NoError(t, err)
		require.Len(t, documents[0].Blocks, 1)
	})
}

func TestATextWithoutTimeIsToldFromOneThatIsTooIntricate(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.True(t, parseText(ctx, "*a*").Late)
	require.False(t, parseText(t.Context(), string(make([]byte, 1<<20))).Late)
}
