package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"

	"github.com/redis/go-redis/v9"
)

// address is a parsed Redis URL.
type address struct {
	topology string   // "cluster", "sentinel", or "" for one server
	hosts    []string // of a cluster, or of the sentinels
	master   string   // the name that the sentinels know it by
	// server is what go-redis makes of the rest of the URL, with the first host.
	server *redis.Options

	sentinelUser, sentinelPassword string
}

// parseAddress reads redis://, rediss:// or unix:// for one server, redis+cluster://host,host and
// redis+sentinel://host,host/master[/db]. The last two can start with rediss too.
func parseAddress(text string) (a address, _ error) {
	scheme, rest, _ := strings.Cut(text, "://")
	scheme, a.topology, _ = strings.Cut(scheme, "+")
	if a.topology != "" {
		// go-redis reads only the URL of one server, so the further hosts and the master's name are taken out.
		hostsEnd := strings.IndexAny(rest+"/", "/?")
		hostsStart := strings.LastIndexByte(rest[:hostsEnd], '@') + 1
		a.hosts = strings.Split(rest[hostsStart:hostsEnd], ",")
		path, query, _ := strings.Cut(rest[hostsEnd:], "?")
		if a.topology == "sentinel" {
			a.master, path, _ = strings.Cut(strings.TrimPrefix(path, "/"), "/")
		}
		rest = rest[:hostsStart] + a.hosts[0] + "/" + strings.TrimPrefix(path, "/") + "?" + query
	}
	parsed, err := url.Parse(scheme + "://" + rest)
	if err != nil {
		// The parser's own words would quote the password.
		return a, errors.New("the Redis URL is malformed; expected one such as redis://user:password@host:6379/0")
	}
	query := parsed.Query()
	a.sentinelUser = query.Get("sentinel_username")
	a.sentinelPassword = query.Get("sentinel_password")
	query.Del("sentinel_username")
	query.Del("sentinel_password")
	parsed.RawQuery = query.Encode()
	a.server, err = redis.ParseURL(parsed.String())
	if err != nil {
		return a, fmt.Errorf("the Redis URL: %w", err)
	}
	return a, nil
}

// connectionsPerPartition are one for the queue's writer, and those of the read batcher.
const connectionsPerPartition = 1 + batcherCalls

// connect makes a client. It does not wait for a connection.
func connect(opts Options) (redis.UniversalClient, error) {
	a, err := parseAddress(opts.URL)
	if err != nil {
		return nil, err
	}
	settings, err := clientSettings(a, opts)
	if err != nil {
		return nil, err
	}
	switch {
	case a.topology == "":
		simple := settings.Simple()
		simple.Network = a.server.Network
		simple.Addr = a.server.Addr
		if opts.Dial != nil {
			simple.Dialer = func(ctx context.Context, _, _ string) (net.Conn, error) { return opts.Dial(ctx) }
		}
		return redis.NewClient(simple), nil
	case a.topology == "cluster":
		settings.PoolSize = max(a.server.PoolSize, connectionsPerPartition*cmp.Or(opts.Partitions, clusterPartitions))
		return redis.NewClusterClient(settings.Cluster()), nil
	case a.topology == "sentinel" && a.master != "":
		return redis.NewFailoverClient(settings.Failover()), nil
	default:
		return nil, errors.New(
			"the Redis URL must be redis://host, redis+cluster://host,host or redis+sentinel://host,host/master")
	}
}

func clientSettings(a address, opts Options) (*redis.UniversalOptions, error) {
	server := a.server
	settings := &redis.UniversalOptions{
		Addrs:            a.hosts,
		MasterName:       a.master,
		DB:               server.DB,
		Username:         server.Username,
		Password:         server.Password,
		SentinelUsername: a.sentinelUser,
		SentinelPassword: a.sentinelPassword,
		TLSConfig:        server.TLSConfig,
		Protocol:         2,
		DisableIdentity:  true,

		// go-redis must not send a command again, because only its sender knows what a lost reply means.
		MaxRetries:    -1,
		DialerRetries: 1,

		ContextTimeoutEnabled: true,
		DialTimeout:           CallTimeout,
		ReadTimeout:           CallTimeout,
		WriteTimeout:          CallTimeout,

		PoolSize:     max(server.PoolSize, connectionsPerPartition*max(opts.Partitions, 1)),
		MinIdleConns: connectionsPerPartition,
	}
	switch {
	case opts.TLS != nil && server.TLSConfig == nil:
		return nil, errors.New("store.tls is set, but the Redis URL does not start with rediss")
	case opts.TLS != nil:
		settings.TLSConfig = opts.TLS.Clone()
	case server.TLSConfig != nil:
		settings.TLSConfig.ServerName = "" // so that each node is checked against its own name
	}
	if opts.PasswordFile != "" {
		if server.Password != "" {
			return nil, errors.New("store.password_file is set, so the Redis URL must hold no password")
		}
		settings.CredentialsProviderContext = func(context.Context) (string, string, error) {
			password, err := readPassword(opts.PasswordFile)
			return server.Username, password, err
		}
	}
	return settings, nil
}

// readPassword reads a file that another program keeps current, and may not have written yet.
func readPassword(path string) (string, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("store.password_file: %w", err)
	}
	password := strings.TrimRight(string(content), "\r\n")
	if password == "" {
		return "", notReadyError("store.password_file: " + path + " is empty")
	}
	return password, nil
}

// failsOver reports whether the URL names Sentinel or Cluster.
func (s *Store) failsOver() bool {
	scheme, _, _ := strings.Cut(s.opts.URL, "://")
	return strings.Contains(scheme, "+")
}

func (s *Store) clustered() bool {
	_, ok := s.client.(*redis.ClusterClient)
	return ok
}
