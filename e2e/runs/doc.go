// Package runs tests what becomes of a run through the gRPC API: with real MCP servers and Redis,
// a scripted model, and the whole service inside the test's process.
package runs
