package app

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/runnel-dev/runnel/internal/base/names"
	"github.com/runnel-dev/runnel/internal/base/secret"
	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/fleet/signin"
	"github.com/runnel-dev/runnel/internal/service"
	"github.com/runnel-dev/runnel/mcppool"
)

// sharesStore reports whether the store is an outside Redis, which then has the sign-ins too.
func (a *App) sharesStore() bool { return a.opts.Redis != "" && a.opts.Redis != Memory }

func (a *App) signInFolder(cfg *config.Config) signin.Folder {
	return signin.FolderIn(cmp.Or(a.opts.DataDir, config.DataDir(cfg.Path)))
}

// signInOption gives the pool its sign-ins. With an outside Redis, the store must be open.
func (a *App) signInOption(cfg *config.Config) (mcppool.Option, error) {
	addSecret := func(key string) { a.redactor.Add(key) }
	if a.sharesStore() {
		store, err := signin.InFleet(signin.RedisIn(a.store), addSecret)
		return store.PoolOption(true), err
	}
	store, err := signin.InFolder(a.signInFolder(cfg), addSecret)
	elsewhere := a.opts.DataDir != "" && filepath.Clean(a.opts.DataDir) != config.DataDir(cfg.Path)
	return store.PoolOption(elsewhere), err
}

// serveSignIns has this worker sign in and out for the frontends. With sign-ins in a folder, it also notices
// those that commands make on this machine.
func (a *App) serveSignIns(cfg *config.Config) {
	SignInSteps(a.pool, a.config.Load, a.redactor).Serve(a.peers)
	if a.sharesStore() {
		return
	}
	go a.signInFolder(cfg).Watch(a.serving, func() {
		// The timeout ends only the waiting, not the rechecks. A recheck that has to wait for a token's refresh
		// must not delay the noticing of the next change.
		ctx, cancel := context.WithTimeout(a.serving, time.Second)
		defer cancel()
		a.pool.RecheckSignIns(ctx)
	})
}

// SignInSteps returns the steps of signing in with a pool, under the configuration that is in force at each step.
func SignInSteps(pool *mcppool.Pool, inForce func() *config.Config, redactor *secret.Redactor) signin.Steps {
	return signin.Steps{
		Pool:        pool,
		Redactor:    redactor,
		Server:      func(name string) (mcppool.Server, error) { return inForce().Server(name) },
		CheckTenant: func(name string) error { return checkSignInTenant(inForce(), name) },
	}
}

func checkSignInTenant(cfg *config.Config, name string) error {
	name = cmp.Or(name, service.DefaultTenant)
	if !names.Valid(name) {
		return fmt.Errorf("a tenant's name is %s", names.Rule)
	}
	if _, known := cfg.Tenant(name); !known {
		names := slices.Sorted(maps.Keys(cfg.Tenants))
		return fmt.Errorf("each tenant has its own sign-in: name one of %s", strings.Join(names, ", "))
	}
	return nil
}
