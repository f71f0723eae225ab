package worker

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestACountdownDoesNotCountItsPauses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		fired := make(chan time.Time)
		var c countdown
		c.set(time.Minute, func() { fired <- time.Now() })
		time.Sleep(20 * time.Second) // this clock is synctest's, so no time really passes
		c.pause()
		time.Sleep(time.Hour)
		c.resume()
		require.Equal(t, time.Hour+time.Minute, (<-fired).Sub(began))
	})
}
