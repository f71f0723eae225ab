package localredis

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/redis/go-redis/v9"

	"github.com/runnel-dev/runnel/internal/base/sleep"
)

// Deleting a key only appends a command to the append-only file, so what the key held stays there until Redis
// rewrites that file. A purge has it do so, and removes the other files that may hold old data.

const (
	// purgeInterval is the pause between two looks for deletions. However many there are, it allows one rewrite.
	// docs/security.md states the time that follows from it.
	purgeInterval = 2 * time.Minute
	// purgeAtStop is how long a stop waits for a purge. The next start makes up for one that is cut short.
	purgeAtStop = 5 * time.Second
	// rewritePoll is how often Redis is asked whether a rewrite has ended.
	rewritePoll = 20 * time.Millisecond

	// purgedName is the file that holds the count of deletions with which the last finished purge began. It is
	// written last, so a purge that is killed is made again. Release 0.1.0 did not write it, so its data is
	// purged once.
	purgedName = "purged"
)

// CountDeletions returns a number that changes whenever something is deleted, and that is 0 in an empty Redis.
type CountDeletions func(context.Context, *redis.Client) (int64, error)

// purger keeps deleted data from staying in the files of a running Redis.
type purger struct {
	server *Server
	dir    string
	count  CountDeletions
	log    *slog.Logger
}

// markPurgedIfNew spares a folder without data its first purge. Redis must not have started yet.
func markPurgedIfNew(dir string) {
	if !exists(filepath.Join(dir, aofDir)) && !exists(filepath.Join(dir, aofName)) {
		_ = markPurged(dir, 0) // without the mark there is one needless purge
	}
}

func markPurged(dir string, deletions int64) error {
	return os.WriteFile(filepath.Join(dir, purgedName), strconv.AppendInt(nil, deletions, 10), 0o600)
}

func isPurged(dir string, deletions int64) bool {
	mark, _ := os.ReadFile(filepath.Join(dir, purgedName)) // a mark that cannot be read matches no count
	return string(mark) == strconv.FormatInt(deletions, 10)
}

// exists is also true if that cannot be found out.
func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// run purges now, after each interval, and a last time when ctx ends.
func (p *purger) run(ctx context.Context, interval time.Duration) {
	for ctx.Err() == nil {
		err := p.purgeIfDue(ctx)
		if err != nil && ctx.Err() == nil {
			p.log.Warn("deleted data may still be in Redis's files; trying again later", "error", err)
		}
		_ = sleep.For(ctx, interval) // the loop's condition sees to an early end
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), purgeAtStop)
	defer cancel()
	if err := p.purgeIfDue(ctx); err != nil {
		p.log.Warn("deleted data may stay in Redis's files until the next start", "error", err)
	}
}

func (p *purger) purgeIfDue(ctx context.Context) error {
	client := p.server.Client()
	defer client.Close()
	deletions, err := p.count(ctx, client)
	if err != nil || isPurged(p.dir, deletions) {
		return err
	}
	if err := p.removeCopies(); err != nil {
		return err
	}
	if err := p.rewrite(ctx, client); err != nil {
		return err
	}
	return markPurged(p.dir, deletions)
}

// removeCopies removes the files with data that Redis never loads: a torn write, and snapshots that someone asked for.
func (p *purger) removeCopies() error {
	snapshots, err := fs.Glob(os.DirFS(p.dir), "temp-*.rdb")
	if err != nil {
		return err
	}
	for _, name := range append(snapshots, "dump.rdb", filepath.Join(aofDir, tornWriteName)) {
		if err := os.Remove(filepath.Join(p.dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// rewrite returns once Redis has replaced all the files that it has written so far.
func (p *purger) rewrite(ctx context.Context, client *redis.Client) error {
	// A rewrite that is under way may have copied the data before the deletions.
	if err := awaitNoRewrite(ctx, client); err != nil {
		return err
	}
	if err := p.checkRoomToRewrite(ctx, client); err != nil {
		return err
	}
	current, err := lastListed(p.dir, incrementalFile)
	if err != nil {
		return err
	}
	// A refusal does no harm if it is because Redis has just begun a rewrite by itself.
	refusal := client.BgRewriteAOF(ctx).Err()
	if err := awaitNoRewrite(ctx, client); err != nil {
		return err
	}
	// The files are the proof. Redis's own status would also say "ok" if it had been restarted meanwhile.
	if exists(current) {
		return errors.Join(errors.New("the append-only file could not be rewritten"), refusal)
	}
	return nil
}

func awaitNoRewrite(ctx context.Context, client *redis.Client) error {
	for {
		info := client.InfoMap(ctx, "persistence")
		if info.Err() != nil {
			return info.Err()
		}
		isBusy := info.Item("Persistence", "aof_rewrite_in_progress") == "1" ||
			info.Item("Persistence", "aof_rewrite_scheduled") == "1"
		if !isBusy {
			return nil
		}
		if err := sleep.For(ctx, rewritePoll); err != nil {
			return fmt.Errorf("wait for the append-only file to be rewritten: %w", err)
		}
	}
}

// checkRoomToRewrite keeps a rewrite from filling the disk, which would stop Redis. The new file is no larger than
// the data in memory, and as a rule no larger than the old files.
func (p *purger) checkRoomToRewrite(ctx context.Context, client *redis.Client) error {
	info := client.InfoMap(ctx, "memory", "persistence")
	if info.Err() != nil {
		return info.Err()
	}
	// A field that is missing counts as 0, so that the rewrite is tried.
	inMemory, _ := strconv.ParseUint(info.Item("Memory", "used_memory"), 10, 64)
	onDisk, _ := strconv.ParseUint(info.Item("Persistence", "aof_current_size"), 10, 64)
	var disk syscall.Statfs_t
	if err := syscall.Statfs(p.dir, &disk); err != nil {
		return os.NewSyscallError("statfs", err)
	}
	needed := min(inMemory, onDisk) + roomToResume
	if disk.Bavail*uint64(disk.Bsize) < needed {
		return fmt.Errorf("rewriting the append-only file needs %s of free space in %s", humanize.IBytes(needed), p.dir)
	}
	return nil
}
