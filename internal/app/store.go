package app

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"

	"github.com/redis/go-redis/v9/logging"

	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/localredis"
	"github.com/runnel-dev/runnel/internal/trust"
	"github.com/runnel-dev/runnel/queue"
)

// go-redis would print each failed dial to stderr. The queue logs an outage once.
func init() { logging.Disable() }

func (a *App) openStore(ctx context.Context, cfg *config.Config) (err error) {
	store := cfg.Store
	opts := queue.Options{
		URL: a.opts.Redis, InProcess: a.opts.Redis == Memory, Repaired: a.opts.Redis == "", Prefix: store.Prefix, Partitions: store.Partitions,
		WaitReplicas: store.WaitReplicas, AllowVolatile: store.AllowVolatile, Lease: store.Lease, Retention: store.Retention,
		Webhooks: slices.Sorted(maps.Keys(cfg.Webhooks)), Logger: a.Logger,
	}
	var own *localredis.Server
	switch a.opts.Redis {
	case Memory:
		own, err = localredis.Memory()
	case "":
		own, err = localredis.Start(ctx, a.opts.DataDir, localredis.Options{MaxMemory: int64(store.MaxMemory), Logger: a.Logger})
	default:
		opts.TLS, err = storeTLS(store.TLS)
	}
	if err != nil {
		return err
	}
	if own != nil {
		a.onClose(func(context.Context) error { return own.Close() })
		if opts.URL = own.URL(); store.WaitReplicas > 0 {
			return errors.New("store.wait_replicas needs --redis URL: Runnel's own store has no replicas")
		}
	}
	if a.queue, err = queue.Open(ctx, opts); err == nil {
		a.onClose(func(context.Context) error { return a.queue.Close() })
	}
	return err
}

func storeTLS(files config.StoreTLS) (*tls.Config, error) {
	if files == (config.StoreTLS{}) {
		return nil, nil
	}
	settings := &tls.Config{MinVersion: tls.VersionTLS12}
	if files.CA != "" {
		pool, err := trust.Authorities(files.CA)
		if err != nil {
			return nil, fmt.Errorf("store.tls.ca: %w", err)
		}
		settings.RootCAs = pool
	}
	if files.Cert != "" {
		cert, err := tls.LoadX509KeyPair(files.Cert, files.Key)
		if err != nil {
			return nil, fmt.Errorf("store.tls: %w", err)
		}
		settings.Certificates = []tls.Certificate{cert}
	}
	return settings, nil
}

var urlPassword = regexp.MustCompile(`://[^:/@]*:([^/]*)@|password=([^&]*)`)

// urlSecrets returns the passwords of a Redis URL, which may list several hosts and so not parse.
func urlSecrets(redisURL string) (secrets []string) {
	for _, match := range urlPassword.FindAllStringSubmatch(redisURL, -1) {
		plain, _ := url.PathUnescape(match[1] + match[2]) // the escaped form is kept in any case
		secrets = append(secrets, match[1]+match[2], plain)
	}
	return secrets
}
