package localredis

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/runnel-dev/runnel/internal/base/sleep"
)

// This file is what a backup and a restore need of a data directory.

const (
	// DirName is the folder of Redis's files in a data directory.
	DirName = "redis"
	// SnapshotPath is where, in a data directory without other data, Start finds a snapshot that [Snapshot] wrote.
	SnapshotPath = DirName + "/" + aofName

	// answerWait is how long a visit waits for the Redis of a running Runnel, which may be restarting.
	answerWait = time.Minute
	// silenceLimit is how long Redis may send nothing during a snapshot. While it prepares one, it sends empty lines.
	silenceLimit = time.Minute
)

// HasData reports whether a Redis has ever kept data in a data directory.
func HasData(dataDir string) bool {
	return exists(filepath.Join(dataDir, DirName, aofDir)) || exists(filepath.Join(dataDir, SnapshotPath))
}

// CheckStopped returns an error that wraps [ErrInUse] if a Runnel or its Redis is using a data directory.
func CheckStopped(ctx context.Context, dataDir string) error {
	data := filepath.Join(dataDir, DirName)
	if !exists(data) {
		return nil
	}
	home, err := acquireHome(ctx, data)
	if err != nil {
		return err
	}
	return home.release()
}

// Visit calls visit with a client of a data directory's Redis. That is the Redis of the Runnel that is running there,
// or else one that is started for the purpose.
func Visit(ctx context.Context, dataDir string, opts Options, visit func(*redis.Client) error) error {
	visitSocket := func(socket string) error {
		client := redis.NewClient(&redis.Options{Network: "unix", Addr: socket})
		defer client.Close()
		return visit(client)
	}
	deadline := time.Now().Add(answerWait)
	for {
		socket := ownersSocket(dataDir)
		if socket != "" {
			return visitSocket(socket)
		}
		server, err := Start(ctx, dataDir, opts)
		if err == nil {
			return errors.Join(visitSocket(server.supervisor.home.socket()), server.Close())
		}
		if !errors.Is(err, ErrInUse) {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("a Runnel is running in %s, but its Redis does not answer. Its log may say why. "+
				"If it has a temporary folder of its own, as in a container, run the backup there", dataDir)
		}
		if err := sleep.For(ctx, pollInterval); err != nil {
			return err
		}
	}
}

// ownersSocket returns the socket on which a running Runnel's Redis answers, or "".
func ownersSocket(dataDir string) string {
	lock, err := os.Open(filepath.Join(dataDir, DirName, lockName))
	if err != nil {
		return ""
	}
	defer lock.Close()
	private, err := io.ReadAll(lock)
	h := home{private: string(private), lock: lock}
	// If the lock is free, a Redis that still answers is that of a killed Runnel, and is about to stop.
	if err != nil || h.tryLock() == nil || h.checkPrivate() != nil {
		return ""
	}
	if _, answers := ping(h.socket()); !answers {
		return ""
	}
	return h.socket()
}

// Snapshot writes all of a Redis's data, as of one moment, to w. Unlike the append-only file, that holds nothing which
// has been deleted. It asks as a replica would, so that no copy is made on Redis's disk.
func Snapshot(ctx context.Context, client *redis.Client, w io.Writer) error {
	opts := client.Options()
	conn, err := opts.Dialer(ctx, opts.Network, opts.Addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()

	err = requestSnapshot(patientConn{conn}, w)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		return fmt.Errorf("copy Redis's data: %w", err)
	}
	return nil
}

// patientConn fails a read that gets nothing for silenceLimit.
type patientConn struct{ net.Conn }

func (c patientConn) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(silenceLimit)) // if this fails, so does the read
	return c.Conn.Read(p)
}

func requestSnapshot(conn io.ReadWriter, w io.Writer) error {
	in := bufio.NewReaderSize(conn, 64<<10)
	var reply string
	// Redis refuses SYNC while it has replies to send, so each command waits for its own.
	for _, command := range []string{"REPLCONF capa eof rdb-only 1", "SYNC"} {
		_, err := io.WriteString(conn, command+"\r\n")
		if err != nil {
			return err
		}
		reply, err = readReplyLine(in)
		if err != nil {
			return err
		}
	}
	if mark, ok := strings.CutPrefix(reply, "$EOF:"); ok {
		return copyUntil(w, in, []byte(mark))
	}
	size, err := strconv.ParseInt(strings.TrimPrefix(reply, "$"), 10, 64)
	if err != nil {
		return fmt.Errorf("SYNC was answered with %.100q", reply)
	}
	_, err = io.CopyN(w, in, size)
	return err
}

// readReplyLine returns the next line that is not empty. A refusal is returned as an error.
func readReplyLine(in *bufio.Reader) (line string, err error) {
	for line == "" {
		line, err = in.ReadString('\n')
		if err != nil {
			return "", err
		}
		line = strings.TrimSpace(line)
	}
	if refusal, ok := strings.CutPrefix(line, "-"); ok {
		return "", errors.New(refusal)
	}
	return line, nil
}

// copyUntil copies all that comes before a mark, which must be there.
func copyUntil(w io.Writer, in *bufio.Reader, mark []byte) error {
	for {
		if _, err := in.Peek(len(mark)); err != nil {
			return fmt.Errorf("the snapshot was cut short: %w", err)
		}
		buffered, _ := in.Peek(in.Buffered()) // this much is there
		data, _, found := bytes.Cut(buffered, mark)
		if !found {
			data = buffered[:len(buffered)-len(mark)+1] // the rest may be the start of the mark
		}
		if _, err := w.Write(data); err != nil || found {
			return err
		}
		_, _ = in.Discard(len(data))
	}
}
