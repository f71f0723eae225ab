package store

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"
)

// A crash can cut off the end of Redis's append-only file in the middle of a script's writes. With
// aof-load-truncated, Redis skips that half script when it starts, but leaves it in the file, and would apply
// it at the start after that. A rewrite of the file removes it. So whenever a master may have restarted,
// Runnel has it rewrite its file, unless it has done so since it started.

// rewriteAppendOnlyFiles looks at the masters if that is due.
func (s *Store) rewriteAppendOnlyFiles() {
	due := s.rewriteDue.Load()
	if s.opts.Repaired || due == nil || time.Now().Before(*due) {
		return
	}
	if !s.rewriteDue.CompareAndSwap(due, nil) {
		return // it has just been made due again, and the next call sees to that
	}
	if err := s.eachMaster(s.life, s.rewriteAppendOnlyFile); err != nil {
		s.log.Warn("the store refuses BGREWRITEAOF; unless it has aof-load-truncated no, a crash can damage its file",
			"error", err)
	}
}

// rewriteAppendOnlyFile returns an error only if the master does not allow a rewrite.
func (s *Store) rewriteAppendOnlyFile(ctx context.Context, master *redis.Client) error {
	lookAgainAfter := func(d time.Duration) { s.rewriteDue.CompareAndSwap(nil, new(time.Now().Add(d))) }
	state, err := readInfo(ctx, master, "persistence")
	if err != nil {
		lookAgainAfter(0) // the queue reports an outage
		return nil
	}
	if state["aof_rewrite_in_progress"] != "1" {
		isRewritten := state.number("aof_rewrites") > 0 && state["aof_last_bgrewrite_status"] == "ok"
		if state["aof_enabled"] != "1" || isRewritten {
			return nil
		}
		err := master.BgRewriteAOF(ctx).Err()
		if redis.HasErrorPrefix(err, "NOPERM") || redis.HasErrorPrefix(err, "unknown command") {
			return err
		}
	}
	lookAgainAfter(time.Minute) // the rewrite may fail
	return nil
}
