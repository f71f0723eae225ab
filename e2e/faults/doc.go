// Package faults strikes real Runnel processes and real Redis with one fault at a time, at a
// chosen moment. Its benchmarks measure how long recovery takes on default settings:
//
//	go test -run '^$' -bench . -benchtime 10x ./e2e/faults
package faults
