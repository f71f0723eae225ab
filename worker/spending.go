package worker

import (
	"context"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/runnel-dev/runnel/internal/ledger"
)

const (
	// spendingLife is how long a worker goes by what the store has said of an account. So that is how late it
	// can learn of what other workers spend.
	spendingLife = time.Second
	// spendingCacheSize is how many accounts a worker keeps at hand.
	spendingCacheSize = 16384
)

// spending knows about how much accounts have spent in a month. It is safe for concurrent use.
type spending struct {
	read     func(ctx context.Context, account ledger.Account, month string) (ledger.Spent, error)
	readings *lru.Cache[ledger.Account, *reading]
	mu       sync.Mutex // is held to replace a reading, and to use its spent
}

// reading is one answer of the store, which many runs may share.
type reading struct {
	month string
	began time.Time
	done  chan struct{} // is closed when the store has answered
	err   error
	// spent includes this worker's calls since the store answered, so that it need not wait to learn of its own.
	spent ledger.Spent
}

func newSpending(read func(context.Context, ledger.Account, string) (ledger.Spent, error)) *spending {
	readings, _ := lru.New[ledger.Account, *reading](spendingCacheSize) // the size is valid
	return &spending{read: read, readings: readings}
}

// of returns what an account has spent in a month.
func (s *spending) of(ctx context.Context, account ledger.Account, month string) (ledger.Spent, error) {
	r := s.freshReading(account, month)
	select {
	case <-r.done:
	case <-ctx.Done():
		return ledger.Spent{}, context.Cause(ctx)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return r.spent, r.err
}

// freshReading returns a reading that is recent or still going on. If there is none, it begins one.
func (s *spending) freshReading(account ledger.Account, month string) *reading {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, ok := s.readings.Get(account)
	if ok && r.month == month && (time.Since(r.began) < spendingLife || !r.isDone()) {
		return r
	}
	r = &reading{month: month, began: time.Now(), done: make(chan struct{})}
	s.readings.Add(account, r)
	go func() {
		defer close(r.done)
		// The reading outlives the run that began it. The store has a time limit of its own.
		spent, err := s.read(context.Background(), account, month)
		s.mu.Lock()
		defer s.mu.Unlock()
		r.spent = spent // the store may already have counted what has been added meanwhile
		r.err = err
	}()
	return r
}

// forget makes the next reading of an account a new one.
func (s *spending) forget(account ledger.Account) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.readings.Remove(account)
}

func (r *reading) isDone() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// add counts a call of this worker's until the next reading.
func (s *spending) add(account ledger.Account, spent ledger.Spent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r, ok := s.readings.Peek(account); ok {
		r.spent.Add(spent)
	}
}
