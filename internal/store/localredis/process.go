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
	// There is no password to leak: the socket's directory admits only this user.
	child, err := proc.Start(h.tenant(p.path,
		"--port", "0",
		"--unixsocket", h.socket(),
		"--unixsocketperm", "600",
		"--appendonly", "yes",
		"--appendfsync", "always",
		"--aof-load-truncated", "no",
		"--save", "",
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

func awaitLoaded(ctx context.Context, child *proc.Process, h *home) error {
	for listened := false; ; {
		listens, answers := ping(h.socket())
		if answers {
			return nil
		}
		listened = listened || listens
		if h.checkPrivate() != nil || listened && h.touchPrivate() != nil {
			return nil // it will never answer, and the supervisor replaces a Redis that has lost its socket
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

// ping gets no answer while Redis is loading. It does without go-redis, whose
// pool logs failed dials and backs off after them.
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

// brief has only the last line of the output. The report of a crash, further up, quotes stored data.
func (e *exitError) brief() string { return e.heading() + " " + e.lastLines(1) }

func (e *exitError) lastLines(count int) string {
	lines := strings.Split(e.output, "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}

// lastWords leaves out what Redis survived earlier. A failed write takes up to three lines.
func (e *exitError) lastWords() string { return strings.ToLower(e.lastLines(3)) }

// shortWrite is all that Redis says when the disk fills in the middle of a write.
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
		if strings.Contains(e.lastWords(), errno.Error()) {
			return &diskError{dir: e.dir, errno: errno}
		}
	}
	if shortWrite.MatchString(e.lastWords()) {
		return &diskError{dir: e.dir, errno: syscall.ENOSPC}
	}
	return nil
}

// failedWrite returns the size of the write that did not fit, or 0 if Redis did not say.
func (e *exitError) failedWrite() int64 {
	match := shortWrite.FindStringSubmatch(e.lastWords())
	if match == nil {
		return 0
	}
	size, _ := strconv.ParseInt(match[1], 10, 64) // Redis printed it from such a number
	return size
}
