package worker

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/runnel-dev/runnel/internal/fleet/peers"
	"github.com/runnel-dev/runnel/queue"
)

// surveyLife is how long the other workers have to answer a survey, and how long their answers are used.
const surveyLife = time.Second

// workerFinder finds another worker that can do what this one cannot. It asks them all, which is
// called a survey. Thousands of runs with the same need share one survey.
type workerFinder struct {
	queue   *queue.Queue
	peers   *peers.Peers
	surveys *lru.Cache[string, *survey] // by need
}

type survey struct {
	mu    sync.Mutex
	taken time.Time
	able  []string
	// noneSince is the time of the first survey in a row that found no worker able.
	noneSince time.Time
}

func newWorkerFinder(q *queue.Queue, p *peers.Peers) *workerFinder {
	surveys, _ := lru.New[string, *survey](1024) // the size is valid
	return &workerFinder{queue: q, peers: p, surveys: surveys}
}

// find returns another worker that meets a need. If there is none, it returns for how long that has been so.
func (f *workerFinder) find(n need) (worker string, noneFor time.Duration) {
	encoded, _ := json.Marshal(n) // text always encodes
	s := new(survey)
	if earlier, found, _ := f.surveys.PeekOrAdd(string(encoded), s); found {
		s = earlier
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if age := time.Since(s.taken); age >= surveyLife {
		able, err := f.ableWorkers(n)
		// An outage of the store, or a long gap between surveys, says nothing about the time before.
		if err != nil || len(s.able) > 0 || age > noWorkerGrace {
			s.noneSince = time.Now()
		}
		s.able = able
		s.taken = time.Now()
	}
	if len(s.able) > 0 {
		return s.able[rand.N(len(s.able))], 0
	}
	return "", time.Since(s.noneSince)
}

// ableWorkers returns the other workers that say in time that they meet a need.
func (f *workerFinder) ableWorkers(n need) ([]string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), surveyLife)
	defer cancel()
	workers, err := f.queue.Workers(ctx)
	able := make([]string, len(workers))
	var requests sync.WaitGroup
	for i, worker := range workers {
		if worker == f.queue.Node() {
			continue
		}
		requests.Go(func() {
			// No answer counts as a no.
			meets, _ := peers.CanRun.Send(ctx, f.peers, worker, n)
			if meets {
				able[i] = worker
			}
		})
	}
	requests.Wait()
	return slices.DeleteFunc(able, func(worker string) bool { return worker == "" }), err
}
