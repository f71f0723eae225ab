package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/bench/measure"
)

func TestRatiosUseMediansAndTheBestPeerOfEachWorkload(t *testing.T) {
	t.Parallel()
	burst := func(rate float64, micros int) measure.Result {
		return measure.Result{RunsPerSecond: rate, CPUPerRun: time.Duration(micros) * time.Microsecond}
	}
	p50 := func(millis int) []measure.Result {
		return []measure.Result{{P50: time.Duration(millis) * time.Millisecond}}
	}
	r := results{
		{"floor", "burst"}:   {burst(4000, 250)},
		{"runnel", "burst"}:  {burst(9000, 100), burst(1000, 500), burst(2400, 900)},
		{"restate", "burst"}: {burst(700, 2000), burst(900, 2000)},
		{"dbos", "burst"}:    {burst(500, 1000)},
		{"floor", "single"}:  p50(1), {"runnel", "single"}: p50(2), {"restate", "single"}: p50(7),
		{"dbos", "single"}: p50(4),
		{"floor", "paced"}: p50(2800), {"runnel", "paced"}: p50(2880), {"restate", "paced"}: p50(3780),
		{"dbos", "paced"}: p50(4780),
	}
	require.Equal(t, `| System | Burst runs/s | Burst CPU ms/run | Single p50 ms | Paced p50 ms above the model's own |
|---|---|---|---|---|
| Bare loop (not durable) | 4000 | 0.25 | 1.00 | 20 |
| Runnel | 2400 | 0.50 | 2.00 | 100 |
| Restate | 800 | 2.00 | 7.00 | 1000 |
| DBOS | 500 | 1.00 | 4.00 | 2000 |

| Runnel | Against | Ratio |
|---|---|---|
| Burst runs/s | Restate | 3.00× |
| Burst CPU ms/run | Restate | 0.25× |
| Burst CPU ms/run | Bare loop (not durable) | 2.00× |
| Single p50 ms | DBOS | 0.50× |
| Paced p50 ms above the model's own | Restate | 0.10× |
`, r.markdown(systems))
}

func TestSkippedWorkFailsTheLeg(t *testing.T) {
	t.Parallel()
	before := stats{300, 200, 100}
	require.NoError(t, checkWork(before, stats{330, 220, 110}, 10))
	require.ErrorContains(t, checkWork(before, stats{330, 219, 110}, 10), "skipped")
}
