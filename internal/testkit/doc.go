// Package testkit has the test support that several packages share. The package itself finds the repository and
// the programs that tests need, hands out loopback ports, polls for a condition, breaks connections on request
// ([Proxy]), and keeps cloud libraries away from real credentials. Nothing outside tests and benchmarks may import
// it.
//
// Its subfolders run Runnel, or stand in for what Runnel talks to:
//
//	apptest     runs the whole service inside the test's process, and gives gRPC clients for it
//	e2etest     builds the runnel binary, and runs it as a command, a server or on a terminal
//	rig         runs a load on real processes, and checks afterwards that faults broke no guarantee
//	redistest   starts real Redis: one server, a cluster, or a master with sentinels
//	modeltest   serves a scripted model
//	signintest  serves an MCP server that needs a sign-in, with its authorization server
//	cloudtest   stands in for the token services and model services of the clouds
//	authtest    makes certificates and tokens for callers of the API
//	otlptest    receives OpenTelemetry traces and metrics
package testkit
