package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/runnel-dev/runnel/bench/measure"
)

// leg names one system under one workload.
type leg struct{ system, workload string }

// results holds each leg's rounds.
type results map[leg][]measure.Result

// figure is a column of the report.
type figure struct {
	title, workload, format string
	of                      func(measure.Result) float64
}

func ms(d time.Duration) float64 { return d.Seconds() * 1000 }

func runsPerSecond(r measure.Result) float64 { return r.RunsPerSecond }
func cpuPerRun(r measure.Result) float64     { return ms(r.CPUPerRun) }

var (
	burstRate  = figure{"Burst runs/s", "burst", "%.0f", runsPerSecond}
	burstCPU   = figure{"Burst CPU ms/run", "burst", "%.2f", cpuPerRun}
	singleP50  = figure{"Single p50 ms", "single", "%.2f", func(r measure.Result) float64 { return ms(r.P50) }}
	pacedAdded = figure{
		"Paced p50 ms above the model's own", "paced", "%.0f",
		func(r measure.Result) float64 { return ms(r.P50 - pacedModelTime()) },
	}
	longRate = figure{"Long runs/s", "long", "%.0f", runsPerSecond}
	longCPU  = figure{"Long CPU ms/run", "long", "%.2f", cpuPerRun}
)

func (r results) median(system string, f figure) (float64, bool) {
	var values []float64
	for _, round := range r[leg{system, f.workload}] {
		values = append(values, f.of(round))
	}
	if len(values) == 0 {
		return 0, false
	}
	slices.Sort(values)
	return (values[(len(values)-1)/2] + values[len(values)/2]) / 2, true
}

// bestPeer returns the peer with the highest figure if sign is +1, the lowest if it is -1.
// It is the zero system, which has no results, when no peer was timed.
func (r results) bestPeer(systems []system, f figure, sign float64) (best system) {
	var bestValue float64
	for _, s := range systems {
		value, ok := r.median(s.name, f)
		if ok && s.peer && (best.name == "" || sign*value > sign*bestValue) {
			best = s
			bestValue = value
		}
	}
	return best
}

// markdown returns a table of medians and, if there is anything to compare Runnel with, one of ratios.
func (r results) markdown(systems []system) string {
	header := []string{"System"}
	rows := make([][]string, len(systems))
	for i, s := range systems {
		rows[i] = []string{s.title}
	}
	for _, f := range []figure{burstRate, burstCPU, singleP50, pacedAdded, longRate, longCPU} {
		if _, timed := r.median(systems[0].name, f); !timed {
			continue
		}
		header = append(header, f.title)
		for i, s := range systems {
			value, _ := r.median(s.name, f)
			rows[i] = append(rows[i], fmt.Sprintf(f.format, value))
		}
	}
	text := table(header, rows)
	if ratios := r.ratios(systems); len(ratios) > 0 {
		text += "\n" + table([]string{"Runnel", "Against", "Ratio"}, ratios)
	}
	return text
}

func (r results) ratios(systems []system) (rows [][]string) {
	compare := func(f figure, other system) {
		ours, haveOurs := r.median("runnel", f)
		theirs, haveTheirs := r.median(other.name, f)
		if haveOurs && haveTheirs {
			rows = append(rows, []string{f.title, other.title, fmt.Sprintf("%.2f×", ours/theirs)})
		}
	}
	fasterPeer := r.bestPeer(systems, burstRate, +1)
	compare(burstRate, fasterPeer)
	compare(burstCPU, fasterPeer)
	compare(burstCPU, bareLoop)
	compare(singleP50, r.bestPeer(systems, singleP50, -1))
	compare(pacedAdded, r.bestPeer(systems, pacedAdded, -1))
	return rows
}

func table(header []string, rows [][]string) string {
	line := func(cells []string) string { return "| " + strings.Join(cells, " | ") + " |\n" }
	text := line(header) + strings.Repeat("|---", len(header)) + "|\n"
	for _, row := range rows {
		text += line(row)
	}
	return text
}
