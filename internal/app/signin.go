package app

import (
	"cmp"
	"context"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/fleet/signin"
	"github.com/runnel-dev/runnel/mcppool"
	"github.com/runnel-dev/runnel/queue"
)

// sharesStore reports whether the store is an outside Redis, which then has the sign-ins too.
func (a *App) sharesStore() bool { return a.opts.Redis != "" && a.opts.Redis != Memory }

func (a *App) signInFolder(cfg *config.Config) signin.Folder {
	return signin.FolderIn(cmp.Or(a.opts.DataDir, config.DataDir(cfg.Path)))
}

// signInOption gives the pool its sign-ins. With an outside Redis, the queue must be open.
func (a *App) signInOption(cfg *config.Config) (mcppool.Option, error) {
	addSecret := func(key string) { a.redactor.Add(key) }
	if a.sharesStore() {
		store, err := signin.InFleet(a.queue, addSecret)
		return store.PoolOption(true), err
	}
	store, err := signin.InFolder(a.signInFolder(cfg), addSecret)
	elsewhere := a.opts.DataDir != "" && filepath.Clean(a.opts.DataDir) != config.DataDir(cfg.Path)
	return store.PoolOption(elsewhere), err
}

// serveSignIns takes the operator's steps for the frontends, and follows those that commands take on this machine.
func (a *App) serveSignIns(cfg *config.Config) {
	steps := signin.Steps{Pool: a.pool, Config: a.config.Load, Redactor: a.redactor}
	handleStep(a.queue, queue.TopicBeginSignIn, steps.Begin)
	handleStep(a.queue, queue.TopicFinishSignIn, steps.Finish)
	handleStep(a.queue, queue.TopicSignOut, steps.SignOut)
	a.queue.HandleStep(queue.TopicRecheckSignIn, func(ctx context.Context, request []byte) ([]byte, error) {
		server, tenant, _ := strings.Cut(string(request), "\n")
		return nil, steps.Recheck(ctx, server, tenant)
	})
	if a.sharesStore() {
		return
	}
	go a.signInFolder(cfg).Watch(a.serving, func() {
		// The readings go on by themselves. One that waits for a refresh must not hold up the next change.
		ctx, cancel := context.WithTimeout(a.serving, time.Second)
		defer cancel()
		a.pool.RecheckSignIns(ctx)
	})
}

func handleStep[Request, Reply proto.Message](
	q *queue.Queue, topic string, step func(context.Context, Request) (Reply, error),
) {
	q.HandleStep(topic, func(ctx context.Context, question []byte) ([]byte, error) {
		var none Request
		request := none.ProtoReflect().New().Interface().(Request)
		if err := proto.Unmarshal(question, request); err != nil {
			return nil, err
		}
		reply, err := step(ctx, request)
		if err != nil {
			return nil, err
		}
		return proto.Marshal(reply)
	})
}
