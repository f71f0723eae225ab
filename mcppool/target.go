package mcppool

import (
	"fmt"
	"hash/crc32"
	"os"

	"github.com/runnel-dev/runnel/mcppool/internal/auth"
	"github.com/runnel-dev/runnel/mcppool/internal/wire"
	"github.com/runnel-dev/runnel/mcppool/internal/writelock"
)

// This file works out how an identity reaches a server. It keeps nothing for each user.

// userQueues is the number of write queues over which the commands that hold ${user} are spread. A
// queue has lock files, which outlast the process, so one for each user would add up without bound.
const userQueues = 4096

// target is what a connection is opened with.
type target struct {
	wire wire.Config
	turn *writelock.Queue // nil if writes need no turn
}

func (s *server) targetLocked(id identity) target {
	own := s.expandedFor(id)
	return target{
		wire: wire.Config{
			Command: own.Command, Args: own.Args, Env: own.Env, Dir: own.Dir,
			URL: own.URL, SSE: own.Transport == TransportSSE, Headers: own.Headers, HTTP: s.http,
			Tokens: s.tokensLocked(id, own.URL), Protocol: own.Protocol,
			// A stream held open would keep a user's token in use between calls.
			Listen: own.UserTokenURL == "",
		},
		turn: s.writeQueueLocked(&own),
	}
}

// tokensLocked returns the source of the identity's tokens, or nil if the server takes none.
func (s *server) tokensLocked(id identity, url string) auth.Source {
	switch {
	case s.BearerToken != "":
		return auth.Static(s.BearerToken)
	case s.UserTokenURL != "":
		return &auth.User{
			URL: s.UserTokenURL, Headers: s.UserTokenHeaders, HTTP: s.http, OnSecret: s.pool.onSecret,
			Tenant: id.tenant, User: id.user, Server: s.Name,
		}
	case s.pool.signIns != nil && s.TakesStoredSignIn():
		return s.storedSignInLocked(id.tenant, url)
	case s.OAuth != nil:
		return s.oauthLocked(id.tenant, url)
	}
	return nil
}

// oauthLocked gives tenants whose settings are the same one token, though they share no connection.
func (s *server) oauthLocked(tenant, url string) auth.Source {
	if !s.perTenant {
		tenant = ""
	}
	source := s.oauth[tenant]
	if source != nil {
		return source
	}
	if s.OAuth.SignIn != nil {
		source = auth.NewPerson(s.pool.ctx, s.OAuth.client(), url, s.http, s.pool.onSecret, s.pool.browser)
	} else {
		source = auth.NewOAuth(s.OAuth.client(), url, s.http, s.pool.onSecret)
	}
	s.oauth[tenant] = source
	return source
}

// writeQueueLocked returns the queue of those who write through the expanded settings.
func (s *server) writeQueueLocked(own *Server) *writelock.Queue {
	if s.MaxConcurrentWrites <= 0 {
		return nil
	}
	// The server's name, the tenant and the directory are not in the key: the same
	// command can write to the same files, whoever runs it and wherever.
	key := fmt.Sprintf("%q %q %q %q", own.Command, own.Args, own.Env, own.URL)
	if s.commandMentions(userVariable) {
		sum := crc32.ChecksumIEEE(fmt.Appendf(nil, "%q %q", own.Args, own.Env))
		key = fmt.Sprintf("%q %d", own.Command, sum%userQueues)
	}
	if s.writeQueues[key] == nil {
		s.writeQueues[key] = writelock.New(s.pool.lockDir, key, s.MaxConcurrentWrites)
	}
	return s.writeQueues[key]
}

// makeUserDir creates a working directory that is the user's own, since nobody can make those in advance.
func (s *server) makeUserDir(id identity) error {
	if !s.dirPerUser {
		return nil
	}
	if err := os.MkdirAll(id.expand(s.Dir), 0o700); err != nil {
		return fmt.Errorf("make the user's working directory: %w", err)
	}
	return nil
}
