package mcppool

import (
	"fmt"
	"hash/crc32"
	"os"

	"github.com/runnel-dev/runnel/mcppool/internal/wire"
	"github.com/runnel-dev/runnel/mcppool/internal/writelock"
)

// This file works out how one identity reaches a server. A parameter named own is the server's settings with
// ${tenant} and ${user} expanded for that identity.

// userWriteLocks is the number of write locks over which the commands that contain ${user} are spread by hash. A
// lock's files outlast the process, so a lock for each user would leave files without bound.
const userWriteLocks = 4096

func (s *server) wireConfig(id identity, own *Server) wire.Config {
	return wire.Config{
		Command:  own.Command,
		Args:     own.Args,
		Env:      own.Env,
		Dir:      own.Dir,
		URL:      own.URL,
		SSE:      own.Transport == TransportSSE,
		Headers:  own.Headers,
		HTTP:     s.http,
		Tokens:   s.tokens.of(id, own.URL),
		Protocol: own.Protocol,
		// A user's own token is used only during a call, and an open stream would keep using it between calls.
		Listen: own.UserTokenURL == "",
	}
}

// writeLockLocked returns the write lock of connections with these settings, or nil if writes have no limit.
func (s *server) writeLockLocked(own *Server) *writelock.Lock {
	if s.MaxConcurrentWrites <= 0 {
		return nil
	}
	// The key leaves out the server's name, the tenant and the working directory, because the same command can
	// write to the same files whoever runs it and wherever.
	key := fmt.Sprintf("%q %q %q %q", own.Command, own.Args, own.Env, own.URL)
	if s.commandMentions(userVariable) {
		sum := crc32.ChecksumIEEE(fmt.Appendf(nil, "%q %q", own.Args, own.Env))
		key = fmt.Sprintf("%q %d", own.Command, sum%userWriteLocks)
	}
	if s.writeLocks[key] == nil {
		s.writeLocks[key] = writelock.New(s.pool.lockDir, key, s.MaxConcurrentWrites)
	}
	return s.writeLocks[key]
}

// makeUserDir creates a working directory that contains ${user}. An operator cannot know its name in advance.
func (s *server) makeUserDir(id identity) error {
	if !s.dirPerUser {
		return nil
	}
	if err := os.MkdirAll(id.expand(s.Dir), 0o700); err != nil {
		return fmt.Errorf("make the user's working directory: %w", err)
	}
	return nil
}
