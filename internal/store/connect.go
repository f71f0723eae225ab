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

// connect makes a client from a URL: redis://, rediss:// or unix:// for one server,
// redis+cluster://host,host and redis+sentinel://host,host/master[/db], each also with rediss.
func connect(opts Options) (redis.UniversalClient, error) {
	scheme, rest, _ := strings.Cut(opts.URL, "://")
	scheme, topology, _ := strings.Cut(scheme, "+")
	var hosts []string
	var master string
	if topology != "" {
		// Reduce it to the URL of one server, so that go-redis reads the rest.
		end := strings.IndexAny(rest+"/", "/?")
		start := strings.LastIndexByte(rest[:end], '@') + 1
		hosts = strings.Split(rest[start:end], ",")
		path, query, _ := strings.Cut(rest[end:], "?")
		if topology == "sentinel" {
			master, path, _ = strings.Cut(strings.TrimPrefix(path, "/"), "/")
		}
		rest = rest[:start] + hosts[0] + "/" + strings.TrimPrefix(path, "/") + "?" + query
	}
	parsed, err := url.Parse(scheme + "://" + rest)
	if err != nil {
		// The parser's own words would quote the password.
		return nil, errors.New("the Redis URL is malformed; expected one such as redis://user:password@host:6379/0")
	}
	query := parsed.Query()
	sentinelUser, sentinelPassword := query.Get("sentinel_username"), query.Get("sentinel_password")
	query.Del("sentinel_username")
	query.Del("sentinel_password")
	parsed.RawQuery = query.Encode()
	one, err := redis.ParseURL(parsed.String())
	if err != nil {
		return nil, fmt.Errorf("the Redis URL: %w", err)
	}
	if opts.TLS != nil {
		if one.TLSConfig == nil {
			return nil, errors.New("store.tls is set, but the Redis URL does not start with rediss")
		}
		one.TLSConfig = opts.TLS.Clone()
	} else if one.TLSConfig != nil {
		one.TLSConfig.ServerName = "" // each node is checked against its own name
	}

	// The queue resends by itself, because only it knows what a lost reply means.
	common := &redis.UniversalOptions{
		Addrs: hosts, MasterName: master, DB: one.DB, Username: one.Username, Password: one.Password,
		SentinelUsername: sentinelUser, SentinelPassword: sentinelPassword, TLSConfig: one.TLSConfig,
		MaxRetries: -1, DialerRetries: 1, ContextTimeoutEnabled: true, Protocol: 2, DisableIdentity: true,
		DialTimeout: CallTimeout, ReadTimeout: CallTimeout, WriteTimeout: CallTimeout,
		PoolSize: max(one.PoolSize, (1+batcherCalls)*max(opts.Partitions, 1)), MinIdleConns: 1 + batcherCalls,
	}
	if opts.PasswordFile != "" {
		if one.Password != "" {
			return nil, errors.New("store.password_file is set, so the Redis URL must hold no password")
		}
		common.CredentialsProviderContext = func(context.Context) (string, string, error) {
			password, err := readPassword(opts.PasswordFile)
			return one.Username, password, err
		}
	}
	switch {
	case topology == "":
		simple := common.Simple()
		simple.Network, simple.Addr = one.Network, one.Addr
		if opts.Dial != nil {
			simple.Dialer = func(ctx context.Context, _, _ string) (net.Conn, error) { return opts.Dial(ctx) }
		}
		return redis.NewClient(simple), nil
	case topology == "cluster":
		common.PoolSize = max(one.PoolSize, (1+batcherCalls)*cmp.Or(opts.Partitions, clusterPartitions))
		return redis.NewClusterClient(common.Cluster()), nil
	case topology == "sentinel" && master != "":
		return redis.NewFailoverClient(common.Failover()), nil
	default:
		return nil, errors.New(
			"the Redis URL must be redis://host, redis+cluster://host,host or redis+sentinel://host,host/master")
	}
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
