// Package wide measures Runnel beyond the workloads of `make bench`: every interface, adapter and transport, large
// jobs, large stores, many clients, the console and a long soak. It needs Linux and redis-server.
//
//	go test -C bench ./wide -timeout 0 -bench . -skip 'Soak|Stored|Sustained|History|BatchFiles'
//	go test -C bench ./wide -timeout 0 -bench Stored
//	go test -C bench ./wide -timeout 0 -bench BatchFiles
//	go test -C bench ./wide -timeout 0 -bench Soak -soak 15m
//	go test -C bench ./wide -timeout 0 -bench Sustained -sustained-runs 200000
//	go test -C bench ./wide -timeout 0 -bench History -history-runs 2000000 [-history-postgres | -history-dir DIR]
//
// BenchmarkTools needs npm, with which it installs the servers in testdata/servers. The console's cases need npm
// and chromium. -history-postgres needs Postgres's server programs.
//
// Each case runs the built binary on default settings, with a new Redis that syncs every write, and checks every
// answer. It does a fixed amount of work; repeat it with -count. With -short the sizes are tiny, which shows that
// a case works and measures nothing.
//
// Among the figures, "cpu" is the CPU time of Runnel's own processes and "redis" that of Redis. Cases on the
// scripted model also give "model", the time spent in that model, which is much slower than the fixture. In the
// console's cases, "busy" is the CPU time of the page's main thread, which includes "script" and "layout".
package wide
