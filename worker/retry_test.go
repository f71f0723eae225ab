package worker

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/fleet/outage"
	"github.com/runnel-dev/runnel/internal/model"
)

func TestWhatFollowsEachSetback(t *testing.T) {
	t.Parallel()
	unavailable := &model.Error{Failure: model.Transient, Unavailable: true}
	setbacks := map[string]setback{
		"unclear":   {Error: unavailable},
		"down":      {Error: unavailable, blame: outage.Down},
		"own":       {Error: unavailable, blame: outage.OwnFault},
		"paid":      {Error: unavailable, paid: true},
		"senseless": {Error: &model.Error{Failure: model.Transient}},
		"own-429":   {Error: &model.Error{Failure: model.RateLimited}, blame: outage.OwnFault},
		"429":       {Error: &model.Error{Failure: model.RateLimited}},
	}
	letters := map[verdict]string{tryAgain: "t", waitItOut: "w", giveUp: "g"}
	for _, test := range []struct {
		attempts       int
		setbacks, want string
	}{
		{0, "unclear unclear unclear unclear unclear", "tttww"},
		{0, "unclear own own own", "tttg"},
		{0, "down down", "ww"},
		{0, "unclear unclear unclear unclear own own", "tttwwg"},
		{0, "own own down own own", "ttwwg"},
		{0, "senseless senseless senseless senseless", "tttg"},
		{0, "paid paid paid paid paid paid paid paid", "tttwwwwg"},
		{0, "429 429 429 429 429 senseless", "wwwwwt"},
		{0, strings.Repeat("own-429 ", 12), "wwwwwwwwwwwg"},
		{0, "own-429 own-429 " + strings.Repeat("429 ", 40), strings.Repeat("w", 42)},
		{1, "unclear", "g"},
		{3, "429 down unclear", "ttg"},
	} {
		var f failures
		var got string
		for name := range strings.FieldsSeq(test.setbacks) {
			next, _ := f.judge(agent.Retry{Attempts: test.attempts}, setbacks[name])
			got += letters[next]
		}
		require.Equal(t, test.want, got, "%+v", test)
	}
}

func TestBackoffDoublesUpToItsLimit(t *testing.T) {
	t.Parallel()
	const s = time.Second
	for policy, want := range map[agent.Retry][]time.Duration{
		{}:                              {s / 2, s, 2 * s, 4 * s, 4 * s},
		{Attempts: 9, Backoff: 10 * s}:  {10 * s, 20 * s, 30 * s},
		{Backoff: 10 * s}:               {10 * s, 10 * s},
		{Backoff: s, MaxBackoff: 3 * s}: {s, 2 * s, 3 * s},
	} {
		var f failures
		for _, backoff := range want {
			_, got := f.judge(policy, setback{Error: &model.Error{Failure: model.Transient, Unavailable: true}})
			require.Equal(t, backoff, got, "%+v", policy)
		}
	}
}
