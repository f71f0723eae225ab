// Package faults injects one fault at a time into real Runnel processes and real Redis, at a
// chosen moment. Its benchmarks measure how long recovery takes on default settings:
//
//	go test -run '^$' -bench . -benchtime 10x ./e2e/faults
package faults
