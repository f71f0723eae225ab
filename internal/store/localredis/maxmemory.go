package localredis

import (
	"context"
	"strconv"

	"github.com/redis/go-redis/v9"
)

// SetMaxMemory replaces [Options.MaxMemory]. A running Redis has the new limit within a moment, and one that is
// down starts with it. The in-process store has no limit.
func (s *Server) SetMaxMemory(limit int64) {
	if s.supervisor != nil {
		s.supervisor.maxMemory.Store(limit)
	}
}

// followMaxMemory gives the running Redis its limit, if that has changed. Only the goroutine that starts Redis calls
// it, so a change cannot be lost to a restart. After a failure, the next call tries again.
func (s *supervisor) followMaxMemory(ctx context.Context) {
	wanted := s.maxMemory.Load()
	if wanted == s.limitInForce {
		return
	}
	client := redis.NewClient(&redis.Options{Network: "unix", Addr: s.home.socket(), MaxRetries: -1})
	defer client.Close()
	err := client.ConfigSet(ctx, "maxmemory", strconv.FormatInt(wanted, 10)).Err()
	if err == nil {
		s.limitInForce = wanted
	} else if ctx.Err() == nil && s.reports.Allow(err) {
		s.log.Warn("Redis has not taken its new memory limit yet", "error", err)
	}
}
