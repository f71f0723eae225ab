package cli

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/backup"
	"github.com/runnel-dev/runnel/internal/config"
)

func (inv *invocation) backupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Copy the private store into one file, whether or not it is running",
		Long: `Copy the private store into one file, whether or not it is running.

The file holds Redis's data, the SQLite history and the encrypted sign-ins. It does
not hold the configuration or the key of the sign-ins. Only you can read it.
Back up a Redis of your own with redis-cli --rdb, and then Postgres with pg_dump.`,
		Example: `  runnel backup monday.zip
  runnel backup --data-dir /var/lib/runnel --replace latest.zip`,
		GroupID: groupOperate,
		Args:    argsAsInUse,
	}
	flags := addStoreFlags(cmd)
	replace := cmd.Flags().Bool("replace", false, "replace the file if it exists")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if flags.dataDir == "" && inv.getenv("RUNNEL_REDIS") != "" {
			return usagef("RUNNEL_REDIS is set, and only a private store can be backed up with this command")
		}
		maintenance, err := inv.maintenance(flags)
		if err != nil {
			return err
		}
		manifest, err := maintenance.Backup(cmd.Context(), args[0], *replace)
		if err != nil {
			return err
		}
		inv.stdout.Printf("Wrote %s, with %s.\n", args[0], contentsText(manifest))
		return nil
	}
	return cmd
}

func (inv *invocation) restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore [FILE]",
		Short: "Put a backup back, or finish a restore that was made by other means",
		Long: `Put a backup back, or finish a restore that was made by other means.
Stop every Runnel process first.

With FILE, it restores a private store from a file that runnel backup wrote.

Without FILE, it takes the store that --redis or --data-dir names as it is, and
pairs it with its history. Run that after you have restored Redis and Postgres
with their own tools. Run it too if one of the two is lost for good and you have
put an empty one in its place: Runnel then goes on with what the other holds.

Runs that had not ended may have made calls that the store no longer shows. So in
both cases they need approval for each call that is not safe to repeat.`,
		Example: `  runnel restore monday.zip
  runnel restore --redis redis://127.0.0.1:6379 --history postgres://runnel@127.0.0.1/runnel
  runnel restore --data-dir .runnel`,
		GroupID: groupOperate,
		Args:    argsAsInUse,
	}
	flags := addStoreFlags(cmd)
	cmd.Flags().StringVar(&flags.redis, "redis", "", "the `URL` of a Redis that you have restored (or RUNNEL_REDIS)")
	replace := cmd.Flags().Bool("replace", false, "move a store that the data folder holds aside")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if flags.dataDir == "" {
			flags.redis = cmp.Or(flags.redis, inv.getenv("RUNNEL_REDIS"))
		}
		if err := checkRestoreFlags(flags, len(args) > 0, *replace); err != nil {
			return err
		}
		maintenance, err := inv.maintenance(flags)
		if err != nil {
			return err
		}
		if len(args) > 0 {
			return inv.restoreFile(cmd.Context(), maintenance, flags.folder(), args[0], *replace)
		}
		openRuns, err := maintenance.MarkRestored(cmd.Context())
		if err != nil {
			return err
		}
		inv.stdout.Printf("The store is marked as restored.\n%s\n", openRunsText(openRuns))
		return nil
	}
	return cmd
}

func checkRestoreFlags(flags *storeFlags, hasFile, replace bool) error {
	switch {
	case flags.redis == app.Memory:
		return usagef("a store in memory cannot be restored")
	case flags.redis != "" && flags.dataDir != "":
		return usagef("--data-dir is for the private Redis, so it cannot go with --redis")
	case flags.redis != "" && hasFile:
		return usagef("a file is restored to a private store, so it cannot go with --redis or RUNNEL_REDIS")
	case flags.redis == "" && flags.dataDir == "" && !hasFile:
		return usagef("FILE is missing; to finish a restore that was made by other means, give --redis or --data-dir")
	case replace && !hasFile:
		return usagef("--replace needs a FILE")
	default:
		return nil
	}
}

func (inv *invocation) restoreFile(
	ctx context.Context, maintenance *app.Maintenance, dataDir, file string, replace bool,
) error {
	restored, openRuns, err := maintenance.Restore(ctx, file, replace)
	if err != nil {
		return err
	}
	hideFromGit(dataDir, slog.New(inv.logHandler(slog.LevelInfo, "text")))
	inv.stdout.Printf("Restored the backup of %s to %s.\n", restored.Created.Format(time.RFC3339), dataDir)
	if restored.Replaced != "" {
		inv.stdout.Printf("The store that was there is now in %s. Delete it once you no longer need it.\n",
			restored.Replaced)
	}
	if restored.KeptSignIns {
		inv.stdout.Printf("The folder's own sign-ins were kept in place of the backup's.\n")
	}
	inv.stdout.Printf("%s\n", openRunsText(openRuns))
	return nil
}

func contentsText(manifest backup.Manifest) string {
	parts := []string{"Redis's data"}
	if manifest.HasHistory() {
		parts = append(parts, "the history")
	}
	if manifest.HasSignIns() {
		parts = append(parts, "the sign-ins")
	}
	return strings.Join(parts, " and ")
}

func openRunsText(count int64) string {
	if count == 0 {
		return "It has no run that had not ended."
	}
	return counted(count, "run") + " had not ended, and will ask before any call that is not safe to repeat."
}

// storeFlags name a store as serve's flags do.
type storeFlags struct {
	config                  *string
	dataDir, redis, history string
}

func addStoreFlags(cmd *cobra.Command) *storeFlags {
	f := &storeFlags{config: configFlag(cmd)}
	cmd.Flags().StringVar(&f.dataDir, "data-dir", "",
		"the `folder` of the private store (default .runnel beside the configuration)")
	cmd.Flags().StringVar(&f.history, "history", "", "the history's `URL`, if serve is given one (or RUNNEL_HISTORY)")
	return f
}

func (f *storeFlags) folder() string { return cmp.Or(f.dataDir, config.DataDir(*f.config)) }

func (inv *invocation) maintenance(flags *storeFlags) (*app.Maintenance, error) {
	cfg, err := inv.loadConfig(*flags.config, config.NeedStore)
	if errors.Is(err, config.ErrNoFile) {
		cfg, err = config.EmptyWithEnv(inv.process.LookupEnv), nil
	}
	if err != nil {
		return nil, err
	}
	return app.NewMaintenance(cfg, app.Options{
		Redis:   flags.redis,
		DataDir: flags.folder(),
		History: cmp.Or(flags.history, inv.getenv("RUNNEL_HISTORY")),
		Version: inv.process.Version,
		Logs:    inv.logHandler(slog.LevelInfo, "text"),
	}), nil
}
