package localredis

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/runnel-dev/runnel/internal/base/proc"
)

// startRedis starts Redis and waits until it has loaded its data, however long that takes.
func startRedis(ctx context.Context, p program, h *home, maxMemory int64) (*proc.Process, error) {
	if err := h.preparePrivate(); err != nil {
		return nil, err
	}
	// Redis needs no password, because only this user can enter the socket's directory.
	child, err := proc.Start(h.processSpec(p.path,
		"--port", "0",
		"--unixsocket", h.socket(),
		"--unixsocketperm", "600",
		"--appendonly", "yes",
		"--appendfsync", "always",
		"--aof-load-truncated", "no",
		"--save", "",
		// A backup connects as a replica. It should not wait for others, or leave a backlog to be kept up.
		"--repl-diskless-sync-delay", "0",
		"--repl-backlog-ttl", "1",
		"--maxmemory", strconv.FormatInt(maxMemory, 10),
		"--maxmemory-policy", "noeviction",
		"--loglevel", "warning",
	))
	if err != nil {
		return nil, err
	}
	if err := awaitLoaded(ctx, child, h); err != nil {
		child.Stop()
		return nil, err
	}
	return child, nil
}

// awaitLoaded returns once Redis answers, and fails if Redis exits or ctx ends first.
func awaitLoaded(ctx context.Context, child *proc.Process, h *home) error {
	listened := false
	for {
		listens, answers := ping(h.socket())
		if answers {
			return nil
		}
		listened = listened || listens
		lostSocket := h.checkPrivate() != nil || listened && h.touchPrivate() != nil
		if lostSocket {
			return nil // this Redis will never answer, but the supervisor notices that and replaces it
		}
		select {
		case <-child.Exited():
			exit := exitOf(child, h.data)
			if fault := exit.diskFault(); fault != nil {
				return fault
			}
			return exit
		case <-ctx.Done():
			return fmt.Errorf("wait for Redis to load %s: %w", h.data, ctx.Err())
		case <-time.After(pollInterval):
		}
	}
}

// ping reports whether Redis accepts a connection, and whether it answers PING, which it does not while loading.
// go-redis is not used here, because its pool logs failed dials and backs off after them.
func ping(socket string) (listens, answers bool) {
	conn, err := net.Dial("unix", socket)
	if err != nil {
		return false, false
	}
	defer conn.Close()
	// If either of these fails, so does the read.
	_ = conn.SetDeadline(time.Now().Add(time.Second))
	_, _ = io.WriteString(conn, "PING\r\n")
	reply, _ := bufio.NewReader(conn).ReadString('\n')
	return true, reply == "+PONG\r\n"
}

// exitError is the end of a Redis that was not asked to stop.
type exitError struct {
	dir    string
	status error // nil for exit status 0
	output string
}

func exitOf(child *proc.Process, dir string) *exitError {
	child.Stop()
	return &exitError{dir: dir, status: child.Wait(), output: child.Stderr()}
}

func (e *exitError) Error() string { return e.heading() + "\n" + e.output }

func (e *exitError) heading() string {
	return fmt.Sprintf("Redis stopped in %s (%s):", e.dir, proc.ExitStatus(e.status))
}

// brief returns the error with only the last line of the output. The lines above may be a crash report, which
// quotes stored data.
func (e *exitError) brief() string { return e.heading() + " " + e.lastLines(1) }

func (e *exitError) lastLines(count int) string {
	lines := strings.Split(e.output, "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}

// finalMessage returns the last three lines of the output in lower case, which is as much as Redis says of a failed
// write. Earlier lines are about errors that it has survived.
func (e *exitError) finalMessage() string { return strings.ToLower(e.lastLines(3)) }

// shortWrite matches Redis's message for a disk that fills in the middle of a write, which names no errno.
var shortWrite = regexp.MustCompile(`short write while writing to the aof file.*expected=(\d+)`)

// diskFault returns the diskError that ended Redis, or nil if something else did.
func (e *exitError) diskFault() error {
	if exit, ok := errors.AsType[*exec.ExitError](e.status); ok {
		status := exit.Sys().(syscall.WaitStatus)
		if status.Signal() == syscall.SIGXFSZ {
			return &diskError{dir: e.dir, errno: syscall.EFBIG}
		}
		if status.Signaled() {
			return nil
		}
	}
	for errno := range diskFaults {
		if strings.Contains(e.finalMessage(), errno.Error()) {
			return &diskError{dir: e.dir, errno: errno}
		}
	}
	if shortWrite.MatchString(e.finalMessage()) {
		return &diskError{dir: e.dir, errno: syscall.ENOSPC}
	}
	return nil
}

// failedWrite returns the size of the write that did not fit, or 0 if Redis did not say.
func (e *exitError) failedWrite() int64 {
	match := shortWrite.FindStringSubmatch(e.finalMessage())
	if match == nil {
		return 0
	}
	size, _ := strconv.ParseInt(match[1], 10, 64) // Redis printed it from such a number
	return size
}
