// Package history tests that callers cannot tell where finished work is kept. One suite runs through the gRPC API on
// Redis alone, with SQLite and with Postgres. The other tests cover an outage of the history, the refusals of
// `runnel serve`, and the upgrade of a data folder that release 0.1.0 wrote.
package history
