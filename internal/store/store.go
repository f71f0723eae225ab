package store

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/redis/go-redis/v9"

	"github.com/runnel-dev/runnel/internal/base/sleep"
)

// Format is the version of the stored keys and records.
const Format = 2

const (
	// MaxPartitions is as many as the two digits at the end of a run's ID can tell apart.
	MaxPartitions = 1024
	// defaultPrefix starts every key, unless the options name another.
	defaultPrefix = "runnel"
	// clusterPartitions is the default on Redis Cluster.
	clusterPartitions = 64
	// CallTimeout bounds one script call, so that a frozen Redis becomes an error.
	CallTimeout = 4 * time.Second
)

var (
	// ErrUnavailable says that Redis did not answer. What was sent may or may not have been applied.
	ErrUnavailable = errors.New("the store is unavailable")
	// ErrScript says that Lua raised an error, because of a bug or a key that another program has changed.
	ErrScript = errors.New("the store's script failed")
)

// Options say which store to open. Only URL is required.
type Options struct {
	URL       string
	TLS       *tls.Config
	InProcess bool   // the URL names a miniredis, which lacks script flags and most of INFO
	Repaired  bool   // whoever starts this Redis first drops any half-written end of its append-only file
	Prefix    string // starts every key; "runnel" by default

	Partitions    int  // fixed when the store is first opened: 1 by default, 64 on Cluster
	WaitReplicas  int  // how many replicas must confirm a script call before its replies are used
	AllowVolatile bool // accept a Redis with neither an append-only file nor a replica

	PasswordFile    string // holds the password, and is read for each new connection
	MaxMemory       int64  // the memory limit to assume for a master that states none
	AllowUnmeasured bool   // accept a Redis that does not say how full it is

	// Dial, if set, makes the connections to the one server that URL names.
	Dial func(context.Context) (net.Conn, error)

	Logger *slog.Logger
}

// Store is an open connection to Redis. It is safe for concurrent use.
type Store struct {
	opts       Options
	log        *slog.Logger
	client     redis.UniversalClient
	node       string
	partitions []*Partition

	memory memoryWatch
	// rewriteDue is when rewriteAppendOnlyFiles should next look at the masters, or nil for never.
	rewriteDue atomic.Pointer[time.Time]
	// loggedProblems holds when each problem that a script has reported was last logged.
	loggedProblems *lru.Cache[string, time.Time]

	life       context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
}

// Open connects to the store, checks that it is safe to keep runs in, and subscribes to its partitions.
// It tries once; [NotReady] says whether another try may succeed.
func Open(ctx context.Context, opts Options) (*Store, error) {
	opts.Prefix = cmp.Or(opts.Prefix, defaultPrefix)
	if strings.ContainsAny(opts.Prefix, "{}") {
		return nil, fmt.Errorf("the store's prefix %q must not hold braces", opts.Prefix)
	}
	if opts.Partitions < 0 || opts.Partitions > MaxPartitions {
		return nil, fmt.Errorf("the store can have 1 to %d partitions, not %d", MaxPartitions, opts.Partitions)
	}
	client, err := connect(opts)
	if err != nil {
		return nil, err
	}
	s := &Store{
		opts:   opts,
		log:    cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)),
		client: client,
		node:   strings.ToLower(rand.Text()[:10]),
	}
	s.loggedProblems, _ = lru.New[string, time.Time](1024) // the size is valid
	s.memory.latest.Store(new(measurement))
	s.SetMaxMemory(opts.MaxMemory)
	s.life, s.stop = context.WithCancel(context.WithoutCancel(ctx))

	// go-redis heeds a context's deadline but not its cancellation. Only closing the client cuts a call short.
	keepOpen := context.AfterFunc(ctx, func() { _ = client.Close() })
	err = s.start(ctx)
	if !keepOpen() {
		err = ctx.Err()
	}
	if err != nil {
		_ = s.Close() // the first error says more
		return nil, err
	}
	return s, nil
}

func (s *Store) start(ctx context.Context) error {
	if !s.opts.InProcess {
		if err := s.checkServers(ctx); err != nil {
			return err
		}
		if err := s.measureMemory(ctx); err != nil {
			return err
		}
		s.Every(250*time.Millisecond, s.rewriteAppendOnlyFiles)
	}
	count, err := s.countPartitions(ctx)
	if err != nil {
		return err
	}
	for index := range count {
		s.partitions = append(s.partitions, s.newPartition(index))
	}
	for _, p := range s.partitions {
		subscription, err := p.subscribe(ctx)
		if err != nil {
			return err
		}
		s.Go(func() { p.staySubscribed(subscription) })
	}
	return nil
}

// countPartitions returns how many partitions the store has. The first process to open it decides.
func (s *Store) countPartitions(ctx context.Context) (int, error) {
	wanted := s.opts.Partitions
	if wanted == 0 && s.clustered() {
		wanted = clusterPartitions
	}
	format, count, err := s.newPartition(0).open(ctx, max(wanted, 1))
	switch {
	case err != nil:
		return 0, err
	case format > Format:
		return 0, fmt.Errorf("the store has format %d, and this Runnel reads up to %d; upgrade Runnel", format, Format)
	case format < Format:
		return 0, notReady("processes of an older release are still connected to it, and cannot share it with " +
			"this one; stop them all, and this one goes on")
	case s.opts.Partitions != 0 && s.opts.Partitions != count:
		return 0, fmt.Errorf("the store was made with %d partitions, not %d, and that cannot change",
			count, s.opts.Partitions)
	}
	return count, nil
}

// Node returns this process's ID, which is also its ID as a worker.
func (s *Store) Node() string { return s.node }

// Logger returns the logger of the options, or one that discards.
func (s *Store) Logger() *slog.Logger { return s.log }

// Partitions returns all partitions, in order. The slice must not be changed.
func (s *Store) Partitions() []*Partition { return s.partitions }

// First returns partition 0, which holds what the whole fleet shares.
func (s *Store) First() *Partition { return s.partitions[0] }

// WaitsForReplicas reports whether a write counts as stored only once replicas have confirmed it.
func (s *Store) WaitsForReplicas() bool { return s.opts.WaitReplicas > 0 }

// Healthy reports whether no partition has an outage: see [Partition.SetOutage].
func (s *Store) Healthy() bool {
	for _, p := range s.partitions {
		if p.Outage() != nil {
			return false
		}
	}
	return true
}

// Context ends when the store is closed.
func (s *Store) Context() context.Context { return s.life }

// Go runs work on a goroutine that Close waits for. The work must return soon after Context ends.
func (s *Store) Go(work func()) { s.background.Go(work) }

// Every repeats work in the background, with a pause before each time, until the store is closed.
func (s *Store) Every(pause time.Duration, work func()) {
	s.Go(func() {
		for sleep.For(s.life, pause) == nil {
			work()
		}
	})
}

// Close disconnects, and waits for the work that was started with Go. That ends the store's queue too.
func (s *Store) Close() error {
	s.stop()
	err := s.client.Close()
	s.background.Wait()
	return err
}
