// Command dbos times the support task as a DBOS workflow with one checkpointed step per call.
// The workflow starts in this process, with no queue and no RPC: the fastest way DBOS offers.
package main

import (
	"context"
	"log"
	"log/slog"

	"github.com/dbos-inc/dbos-transact-golang/dbos"

	"github.com/runnel-dev/runnel/bench/loop"
	"github.com/runnel-dev/runnel/bench/measure"
)

const database = "postgres://postgres@127.0.0.1:18432/postgres"

func step[In any](ctx dbos.Context, fn func(context.Context, In) (loop.Message, error)) func(In) (loop.Message, error) {
	return func(in In) (loop.Message, error) {
		return dbos.RunAsStep(ctx, func(ctx context.Context) (loop.Message, error) { return fn(ctx, in) })
	}
}

func support(ctx dbos.Context, model string) (string, error) {
	return loop.Run(model, step(ctx, loop.CallModel), step(ctx, loop.CallTool))
}

func main() {
	var ctx dbos.Context
	measure.Await(func() (err error) {
		ctx, err = dbos.NewContext(context.Background(), dbos.Config{
			DatabaseURL: database, AppName: "support", Logger: slog.New(slog.DiscardHandler),
		})
		return err
	})
	dbos.RegisterWorkflow(ctx, support)
	if err := dbos.Launch(ctx); err != nil {
		log.Fatal(err)
	}
	measure.Report(func(_ context.Context, model string) (string, error) {
		run, err := dbos.RunWorkflow(ctx, support, model)
		if err != nil {
			return "", err
		}
		return run.GetResult()
	})
}
