// Package queue keeps runs in Redis: their logs, the streams that they wait on, the claims that
// fence their owners, and the sessions and batches that they belong to.
//
// Every state change is one documented file under lua/ops, and lua/lib/1_keys.lua lists every key.
// A process has one writer per partition, which sends the pending changes of all its runs in one
// script call, and one subscription per partition, which it shares among all its watchers.
//
// Every change is safe to send twice, because a reply can be lost after Redis has acted.
package queue
