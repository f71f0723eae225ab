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
		"unclear": {Error: unavailable},
		"down":    {Error: unavailable, blame: outage.Down},
		"own":     {Error: unavailable, blame: outage.OwnFault},
		"paid":    {Error: unavailable, paid: true},
		"bad":     {Error: &model.Error{Failure: model.Transient}},
		"own-429": {Error: &model.Error{Failure: model.RateLimited}, blame: outage.OwnFault},
		"429":     {Error: &model.Error{Failure: model.RateLimited}},
	}
	letters := map[verdict]string{tryAgain: "t", waitForModel: "w", giveUp: "g"}
	for _, test := range []struct {
		attempts       int
		setbacks, want string
	}{
		{0, "unclear unclear unclear unclear unclear", "tttww"},
		{0, "unclear own own own", "tttg"},
		{0, "down down", "ww"},
		{0, "unclear unclear unclear unclear own own", "tttwwg"},
		{0, "own own down own own", "ttwwg"},
		{0, "bad bad bad bad", "tttg"},
		{0, "paid paid paid paid paid paid paid paid", "tttwwwwg"},
		{0, "429 429 429 429 429 bad", "wwwwwt"},
		{0, strings.Repeat("own-429 ", 12), "wwwwwwwwwwwg"},
		{0, "own-429 own-429 " + strings.Repeat("429 ", 40), strings.Repeat("w", 42)},
		{0, "own-429 own-429 own-429 " + strings.Repeat("429 ", 27), strings.Repeat("w", 29) + "g"},
		{1, "unclear", "g"},
		{3, "429 down unclear", "ttg"},
	} {
		var decided decision
		var got string
		for name := range strings.FieldsSeq(test.setbacks) {
			decided = decide(agent.Retry{Attempts: test.attempts}, decided.failures, setbacks[name], false)
			got += letters[decided.verdict]
		}
		require.Equal(t, test.want, got, "%+v", test)
	}
}

func TestBackoffDoublesUpToItsLimit(t *testing.T) {
	t.Parallel()
	const s = time.Second
	unavailable := setback{Error: &model.Error{Failure: model.Transient, Unavailable: true}}
	for policy, want := range map[agent.Retry][]time.Duration{
		{}:                              {s / 2, s, 2 * s, 4 * s, 4 * s},
		{Attempts: 9, Backoff: 10 * s}:  {10 * s, 20 * s, 30 * s},
		{Backoff: 10 * s}:               {10 * s, 10 * s},
		{Backoff: s, MaxBackoff: 3 * s}: {s, 2 * s, 3 * s},
	} {
		var decided decision
		for _, backoff := range want {
			decided = decide(policy, decided.failures, unavailable, false)
			require.Equal(t, backoff/2, decided.pause, "%+v", policy)
			require.Equal(t, backoff/2, decided.jitter, "%+v", policy)
		}
	}
}

func TestWhatAProvidersRetryAfterDoes(t *testing.T) {
	t.Parallel()
	const s = time.Second
	down := setback{Error: &model.Error{Failure: model.Transient, Unavailable: true, RetryAfter: 60 * s}}
	limited := setback{Error: &model.Error{Failure: model.RateLimited, RetryAfter: 60 * s}}
	for name, test := range map[string]struct {
		policy      agent.Retry
		setback     setback
		hasFallback bool
		verdict     verdict
		pause       time.Duration
	}{
		"an outage's is obeyed":                  {agent.Retry{}, down, false, tryAgain, 60 * s},
		"a long one sends the run to a fallback": {agent.Retry{}, down, true, waitForModel, 60 * s},
		"but not if attempts are set":            {agent.Retry{Attempts: 3}, down, true, tryAgain, 60 * s},
		"a rate limit's is left to the limiter":  {agent.Retry{}, limited, false, waitForModel, 0},
		"unless the agent asks for a wait": {
			agent.Retry{RateLimitWait: 9 * s}, limited, false, waitForModel, 9 * s,
		},
		"set attempts wait up to max_backoff": {agent.Retry{Attempts: 3}, limited, false, tryAgain, 30 * s},
		"and only back off before a fallback": {agent.Retry{Attempts: 3}, limited, true, tryAgain, s / 4},
	} {
		decided := decide(test.policy, failures{}, test.setback, test.hasFallback)
		require.Equal(t, test.verdict, decided.verdict, name)
		require.Equal(t, test.pause, decided.pause, name)
	}
}
