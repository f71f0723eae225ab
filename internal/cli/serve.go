package cli

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/cli/client"
	"github.com/runnel-dev/runnel/internal/config"
)

const defaultHTTP = "127.0.0.1:7777"

func init() {
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the service: the gRPC frontend, a worker and their store",
		Long: `Run the service: the gRPC frontend, a worker and their store.

Without --redis it starts a durable Redis of its own under --data-dir.
With --redis it waits for a Redis that is not up yet.
SIGHUP reloads the configuration. SIGTERM or Ctrl-C lets tool calls finish and
hands runs over; a second signal stops waiting for those calls.`,
		Example: `  runnel serve
  runnel serve --redis memory                             # nothing to install, nothing kept
  runnel serve --role api    --redis redis://127.0.0.1:6379
  runnel serve --role worker --redis redis://127.0.0.1:6379   # as many as you like`,
		GroupID: groupOperate,
		Args:    cobra.NoArgs,
	}
	var opts app.Options
	path, flags := configFlag(cmd), cmd.Flags()
	flags.StringVar(&opts.Listen, "listen", client.DefaultAddress, "the gRPC `address`")
	flags.StringVar(&opts.HTTP, "http", defaultHTTP,
		"the `address` of the HTTP API, console, metrics and probes, or off; a worker listens only if this is given")
	flags.StringVar(&opts.Redis, "redis", "", "a Redis `URL`, or memory (or RUNNEL_REDIS; default: a private Redis)")
	flags.StringVar(&opts.DataDir, "data-dir", "",
		"the `folder` of the private Redis (default .runnel beside the configuration)")
	flags.BoolVar(&opts.TrustProxy, "trust-proxy", false,
		"listen beyond loopback without authentication, because a proxy authenticates callers")
	role := choiceFlag(cmd, "role", "all", "the part that this process plays", "all", "api", "worker")
	level := choiceFlag(cmd, "log-level", "info", "the least that is logged", "debug", "info", "warn", "error")
	format := choiceFlag(cmd, "log-format", "text", "the form of the log on stderr", "text", "json")
	profile := flags.String("cpu-profile", "", "write a CPU profile to this `file` on stopping, for go tool pprof")

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		opts.Role, opts.Version, opts.Logs = app.Role(*role), buildVersion(), logHandler(*level, *format)
		opts.Redis = cmp.Or(opts.Redis, os.Getenv("RUNNEL_REDIS"))
		if opts.DataDir != "" && opts.Redis != "" {
			return usagef("--data-dir is for the private Redis, so it cannot go with --redis or RUNNEL_REDIS")
		}
		opts.DataDir = cmp.Or(opts.DataDir, config.DataDir(*path))
		if opts.HTTP == "off" || opts.Role == app.Worker && !flags.Changed("http") {
			opts.HTTP = ""
		}
		stop, err := profileCPU(*profile)
		if err != nil {
			return err
		}
		defer stop()
		tuneCollector()
		relaxTimers()
		return serve(cmd.Context(), *path, opts)
	}
	root.AddCommand(cmd)
}

func logHandler(level, format string) slog.Handler {
	var least slog.Level
	_ = least.UnmarshalText([]byte(level)) // choiceFlag has checked it
	options := &slog.HandlerOptions{Level: least}
	if format == "json" {
		return slog.NewJSONHandler(stderr, options)
	}
	return slog.NewTextHandler(stderr, options)
}

func serve(ctx context.Context, path string, opts app.Options) error {
	// From the first moment, because a SIGHUP that nobody handles ends the process.
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)

	var loading config.Options
	if opts.Role == app.API {
		loading.Needs = config.NeedFrontend
	}
	cfg, err := config.Load(path, loading)
	if err != nil {
		return err
	}
	service, err := app.Start(ctx, cfg, opts)
	if err != nil && ctx.Err() != nil {
		slog.New(opts.Logs).Info("stopped before it was ready")
		return nil
	}
	if err != nil {
		return err
	}
	log := service.Logger
	ready := []any{"role", opts.Role}
	if service.Addr != "" {
		ready = append(ready, "grpc", service.Addr)
	}
	if service.HTTPAddr != "" {
		ready = append(ready, "http", service.HTTPAddr)
	}
	switch opts.Redis {
	case "":
		ready = append(ready, "data_dir", opts.DataDir)
		if filepath.Base(opts.DataDir) == config.DataDirName {
			// It lies among the user's sources, and holds every conversation.
			if err := os.WriteFile(filepath.Join(opts.DataDir, ".gitignore"), []byte("*\n"), 0o600); err != nil {
				log.Warn("git may see the data directory", "error", err)
			}
		}
	case app.Memory:
		log.Warn("the store is in memory: runs and sessions end with this process")
	}
	log.Info("ready", append(ready, "agents", len(cfg.Agents), "version", opts.Version)...)

	// Reloading has its own goroutine, so that a slow one cannot hold up a stop.
	go func() {
		for range hangups {
			cfg, err := config.Load(path, loading)
			if ctx.Err() != nil {
				return
			}
			if err == nil {
				err = service.Reload(cfg)
			}
			if err != nil {
				log.Error("not reloaded; the previous configuration stays in force", "error", err)
			} else {
				log.Info("reloaded", "agents", len(cfg.Agents))
			}
		}
	}()
	<-ctx.Done()
	log.Info("stopping; signal again to stop waiting for tool calls")
	if err := service.Stop(hurried); err != nil {
		return exitWith(exitFailed, err)
	}
	log.Info("stopped")
	return nil
}
