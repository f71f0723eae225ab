package queue

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// fleet is how processes talk to each other about things other than runs. Nothing of it is stored.
type fleet struct {
	listeners sync.Map // topic -> func(string)
	handlers  sync.Map // topic -> Handler
	asked     sync.Map // question number -> chan string
	questions atomic.Int64
}

// The topics that tell workers to close MCP connections. Each gives a tenant, a user, a session
// and, for a run, its ID, a line each.
const (
	SessionDeleted = "session_deleted"
	RunEnded       = "run_ended" // by a frontend
)

// Announce passes a hint to the listeners of every process. One that is cut off misses it.
func (q *Queue) Announce(ctx context.Context, topic, text string) error {
	_, err := q.partitions[0].call(ctx, "announce", topic+" "+text)
	return err
}

// Listen sets the function that hears a topic's announcements. It must not block.
func (q *Queue) Listen(topic string, hear func(text string)) { q.fleet.listeners.Store(topic, hear) }

// Workers returns the IDs of the workers, in order. One that has just died may be among them.
func (q *Queue) Workers(ctx context.Context) ([]string, error) {
	r, err := q.partitions[0].call(ctx, "workers")
	if err != nil {
		return nil, err
	}
	return slices.Sorted(slices.Values(r.list(0).texts())), nil
}

// The topics on which a worker answers questions.
const (
	// TopicStatus takes the name of a server to reconnect first, or nothing, and gives a runnel.v1.Worker.
	TopicStatus = "status"
	// TopicTools takes a tenant, a user and servers, a line each, and gives a runnel.v1.ListToolsResponse.
	TopicTools = "tools"
	// TopicCanRun takes what a run needs, and gives something only if the worker has all of it.
	TopicCanRun = "can_run"
)

// Handler answers a question from another process.
type Handler func(ctx context.Context, question string) []byte

// Handle sets the function that answers a topic's questions.
func (q *Queue) Handle(topic string, handler Handler) { q.fleet.handlers.Store(topic, handler) }

// ErrGone says that the process asked is not listening.
var ErrGone = errors.New("the worker is not connected")

// Ask puts a question to one process, and waits for the answer until ctx ends.
func (q *Queue) Ask(ctx context.Context, node, topic, question string) ([]byte, error) {
	number, answer := q.fleet.questions.Add(1), make(chan string, 1)
	q.fleet.asked.Store(number, answer)
	defer q.fleet.asked.Delete(number)
	r, err := q.partitions[0].call(ctx, "tell", node, "q", number, topic+" "+question)
	if err != nil {
		return nil, err
	} else if r.int(0) == 0 {
		return nil, ErrGone
	}
	select {
	case text := <-answer:
		return []byte(text), nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (q *Queue) questioned(from string, number int64, body string) {
	topic, question, _ := strings.Cut(body, " ")
	if handler, ok := q.fleet.handlers.Load(topic); ok {
		q.wg.Go(func() {
			answer := handler.(Handler)(q.life, question)
			_, _ = q.partitions[0].call(q.life, "tell", from, "a", number, answer) // the asker gives up by itself
		})
	}
}

func (q *Queue) answered(number int64, body string) {
	if answer, ok := q.fleet.asked.LoadAndDelete(number); ok {
		answer.(chan string) <- body
	}
}
