package app

import (
	"context"
	"io"
	"log/slog"
	"net/http"

	"github.com/runnel-dev/runnel/internal/telemetry"
)

// observe sets up traces, metrics, the IDs on log records, and the pages for probes.
func (a *App) observe(ctx context.Context) error {
	a.Logger = slog.New(telemetry.LogHandler(a.Logger.Handler()))
	observer, err := telemetry.Start(ctx, telemetry.Options{
		Queue: a.queue, Pool: a.pool, MaxRuns: func() int { return a.config.Load().Worker.MaxRuns }, Scraped: a.HTTPAddr != "",
		Role: string(a.opts.Role), Version: a.opts.Version, Redactor: a.redactor, Logger: a.Logger,
	})
	if err != nil {
		return err
	}
	a.onClose(func(ctx context.Context) error {
		observer.Close(ctx)
		return nil
	})
	a.workerOptions.Observer, a.apiOptions.Traceparent, a.apiOptions.Ended = observer, observer.Traceparent, observer.Ended

	pages := http.NewServeMux()
	pages.Handle("GET /metrics", observer.Metrics)
	// Restarting the process would not bring Redis back, so only readiness depends on it.
	pages.Handle("GET /healthz", probe(func() bool { return true }))
	pages.Handle("GET /readyz", probe(a.Ready))
	a.ops = pages
	return nil
}

func probe(passes func() bool) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if w.Header().Set("Cache-Control", "no-store"); passes() {
			_, _ = io.WriteString(w, "ok\n") // the prober has left
		} else {
			http.Error(w, "not ready: the store does not answer, or the process is stopping", http.StatusServiceUnavailable)
		}
	}
}
