package lograte

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestEachCauseIsLoggedOnceAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var limiter Limiter
		require.True(t, limiter.Allow(errors.New("port 50001: reset")))
		require.True(t, limiter.Allow(errors.New("loading")))
		require.False(t, limiter.Allow(errors.New("port 50002: reset")))
		time.Sleep(61 * time.Second)
		require.True(t, limiter.Allow(errors.New("loading")))
	})
}
