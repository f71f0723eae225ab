//go:build linux

package wide

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/bench/measure"
)

// patience turns a hang into a failure.
const patience = 15 * time.Minute

// job is the i-th piece of a load. It checks its own answer.
type job func(ctx context.Context, i int) error

// load is a number of jobs, shared among clients that each start one as soon as their last has ended.
type load struct {
	name          string
	clients, jobs int
}

func single() load { return load{"single", 1, size(500, 3)} }
func burst() load  { return load{"burst", size(64, 4), size(6000, 20)} }

// drive returns how long each job took.
func (l load) drive(b *testing.B, do job) []time.Duration {
	ctx, cancel := context.WithTimeout(b.Context(), patience)
	defer cancel()
	took, err := measure.Drive(ctx, l.clients, l.jobs, do)
	require.NoError(b, err)
	return took
}

func (l load) warmUp(b *testing.B, do job) {
	load{clients: l.clients, jobs: max(1, measure.WarmUps(l.jobs))}.drive(b, do)
}

// cost is what a load took.
type cost struct {
	took            []time.Duration
	wall, cpu       time.Duration
	modelTime       time.Duration
	modelInputBytes int64
	redis           map[string]float64 // the change in each number of INFO
}

// cost drives a load without warming up.
func (r *rig) cost(b *testing.B, l load, do job) (c cost) {
	if r.model != nil {
		r.model.usage()
	}
	before := info(b, r.stores...)
	cpu := r.cpu(b)
	start := time.Now()
	c.took = l.drive(b, do)
	c.wall = time.Since(start)
	c.cpu = r.cpu(b) - cpu
	c.redis = info(b, r.stores...)
	for name, value := range before {
		c.redis[name] -= value
	}
	if r.model != nil {
		c.modelTime, c.modelInputBytes = r.model.usage()
	}
	return c
}

// time warms up, drives a load, and reports its cost per unit. Each job counts as the given number of units.
func (r *rig) time(b *testing.B, l load, units int, unit string, do job) cost {
	l.warmUp(b, do)
	c := r.cost(b, l, do)
	c.report(b, units, unit)
	if l.clients > 1 {
		b.ReportMetric(float64(l.jobs)/c.wall.Seconds(), "runs/s")
	}
	return c
}

func (c cost) report(b *testing.B, units int, unit string) {
	reportSpread(b, "", c.took)
	per := func(total float64, name string) { b.ReportMetric(total/float64(units*len(c.took)), name+"/"+unit) }
	per(ms(c.wall)*1000, "wall-µs")
	per(ms(c.cpu)*1000, "cpu-µs")
	per(c.redis["cpu_us"], "redis-µs")
	if c.modelInputBytes > 0 {
		per(ms(c.modelTime)*1000, "model-µs")
		per(float64(c.modelInputBytes), "prompt-B")
	}
}

func reportSpread(b *testing.B, prefix string, took []time.Duration) {
	b.ReportMetric(0, "ns/op") // This hides ns/op, which would include the setting up.
	b.ReportMetric(ms(measure.Percentile(took, 50)), prefix+"p50-ms")
	b.ReportMetric(ms(measure.Percentile(took, 99)), prefix+"p99-ms")
}

func ms(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
