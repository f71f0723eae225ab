package app

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/runnel-dev/runnel/internal/backup"
	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/store"
	"github.com/runnel-dev/runnel/internal/store/localredis"
)

// startPrivateRedis starts Redis in the data folder. Nothing else in that folder may be opened before, because this
// is what finishes an interrupted restore.
func (a *App) startPrivateRedis(ctx context.Context, settings config.Store) (*localredis.Server, error) {
	release, err := backup.Hold(ctx, a.opts.DataDir, a.Logger)
	if err == nil {
		defer release()
	} else if !errors.Is(err, backup.ErrCannotHold) { // in that case Redis's own start names the cause better
		return nil, err
	}
	return localredis.Start(ctx, a.opts.DataDir, localredis.Options{
		MaxMemory: int64(settings.MaxMemory),
		Logger:    a.Logger,
		CountDeletions: func(ctx context.Context, client *redis.Client) (int64, error) {
			return store.CountDeletions(ctx, client, settings.Prefix)
		},
	})
}
