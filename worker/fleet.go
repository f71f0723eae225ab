package worker

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/base/sleep"
	"github.com/runnel-dev/runnel/mcppool"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// This file finds the worker that can do what this one cannot.

const (
	// surveyLife is how long the other workers' answers are used, and how long they have to give them.
	surveyLife = time.Second
	// reloadGrace is how long no worker may have what a run needs before the run fails. It covers the
	// time between reloading the frontends and reloading the workers.
	reloadGrace = 15 * time.Second
)

// handOver is the cause with which a run stops here, to go on at another worker. It is no failure.
type handOver struct{ worker string } //nolint:errname // a context's cause, like context.Canceled

func (h handOver) Error() string { return "the run was handed to worker " + h.worker }

// canRun answers another worker's survey.
func (w *Worker) canRun(_ context.Context, question string) []byte {
	var n need
	if json.Unmarshal([]byte(question), &n) != nil || w.isDraining() || w.current().lacks(n) != nil {
		return nil
	}
	if n.ServerUp != "" && w.serverHealth(n.ServerUp) != mcppool.HealthUp {
		return nil
	}
	if slices.ContainsFunc(n.NotDown, func(server string) bool {
		return w.serverHealth(server) == mcppool.HealthDown
	}) {
		return nil
	}
	return []byte("yes")
}

func (w *Worker) serverHealth(name string) mcppool.Health {
	for _, status := range w.Pool.Status() {
		if status.Name == name {
			return status.Health
		}
	}
	return ""
}

// fleet asks the other workers what they can do. Thousands of runs with one need share one survey.
type fleet struct {
	queue   *queue.Queue
	surveys *lru.Cache[string, *survey] // by need
}

type survey struct {
	mu        sync.Mutex
	taken     time.Time
	able      []string
	noneSince time.Time // if none is able: the first of the surveys in a row that found so
}

func newFleet(q *queue.Queue) *fleet {
	surveys, _ := lru.New[string, *survey](1024) // the size is valid
	return &fleet{queue: q, surveys: surveys}
}

// find returns another worker that meets a need. If there is none, it returns for how long that has been so.
func (f *fleet) find(n need) (worker string, noneFor time.Duration) {
	question, _ := json.Marshal(n) // text always encodes
	s := new(survey)
	if earlier, found, _ := f.surveys.PeekOrAdd(string(question), s); found {
		s = earlier
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if age := time.Since(s.taken); age >= surveyLife {
		able, err := f.ask(string(question))
		if err != nil || len(s.able) > 0 || age > reloadGrace {
			s.noneSince = time.Now() // an outage of the store, or a gap between surveys, proves nothing
		}
		s.able, s.taken = able, time.Now()
	}
	if len(s.able) > 0 {
		return s.able[rand.N(len(s.able))], 0
	}
	return "", time.Since(s.noneSince)
}

// ask returns the other workers that say yes in time.
func (f *fleet) ask(question string) ([]string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), surveyLife)
	defer cancel()
	workers, err := f.queue.Workers(ctx)
	var asked sync.WaitGroup
	for i, worker := range workers {
		workers[i] = ""
		if worker != f.queue.Node() {
			asked.Go(func() {
				// Silence is a no.
				if answer, _ := f.queue.Ask(ctx, worker, queue.TopicCanRun, question); len(answer) > 0 {
					workers[i] = worker
				}
			})
		}
	}
	asked.Wait()
	return slices.DeleteFunc(workers, func(worker string) bool { return worker == "" }), err
}

// require returns the configuration in force once that meets a need. If it does not, the error is a
// handOver to a worker whose configuration does or, if none has for a while, the run's failure.
func (x *execution) require(ctx context.Context, n need) (*settings, error) {
	s := x.w.current()
	missing := s.lacks(n)
	if missing == nil {
		return s, nil
	}
	delay := x.newDelay()
	defer delay.end()
	for ; missing != nil; missing = s.lacks(n) {
		worker, noneFor := x.w.fleet.find(n)
		if worker != "" {
			return nil, handOver{worker}
		}
		if noneFor >= reloadGrace {
			return nil, agent.Failf(runnelv1.EndReason_END_REASON_CONFIGURATION, "%v", missing)
		}
		giveUp := time.Now().Add(reloadGrace - noneFor)
		delay.note(runnelv1.DelayCause_DELAY_CAUSE_NO_WORKER, x.agent, missing.Error(), giveUp)
		if sleep.For(ctx, surveyLife/4) != nil {
			return nil, context.Cause(ctx)
		}
		s = x.w.current()
	}
	return s, nil
}
