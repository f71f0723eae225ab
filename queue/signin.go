package queue

import (
	"context"
	"errors"
)

// This file holds the sign-ins of MCP servers, which come to it encrypted, and carries the steps that
// make them from a frontend to a worker.

// SignIn returns a sealed record, which is empty if there is none.
func (q *Queue) SignIn(ctx context.Context, name string) ([]byte, error) {
	r, err := q.partitions[0].call(ctx, "sign_in", name)
	if err != nil {
		return nil, withoutHosts(err)
	}
	return r.bytes(0), nil
}

// SwapSignIn stores next, or removes the record if that is empty, provided that the record is still old.
func (q *Queue) SwapSignIn(ctx context.Context, name string, old, next []byte) (swapped bool, err error) {
	r, err := q.partitions[0].call(ctx, "sign_in_swap", name, string(old), string(next))
	if err != nil {
		return false, withoutHosts(err)
	}
	return r.int(0) == 1, nil
}

// withoutHosts drops the cause of an outage, which the log has, from an error that a tenant may see.
func withoutHosts(err error) error {
	if errors.Is(err, ErrUnavailable) {
		return ErrUnavailable
	}
	return err
}

// The topics of the steps. The first three take and give the messages of their methods in runnel.v1.
const (
	TopicBeginSignIn  = "begin_sign_in"
	TopicFinishSignIn = "finish_sign_in"
	TopicSignOut      = "sign_out"
	// TopicRecheckSignIn takes a server and a tenant, a line each, and gives nothing.
	TopicRecheckSignIn = "recheck_sign_in"
)

// StepError is why a worker could not take a step, in its own words.
type StepError string

func (e StepError) Error() string { return string(e) }

// An answer to a step starts with one of these.
const (
	stepTaken  = '+'
	stepFailed = '-'
)

// HandleStep is [Queue.Handle] for a question that can fail.
func (q *Queue) HandleStep(topic string, step func(ctx context.Context, request []byte) ([]byte, error)) {
	q.Handle(topic, func(ctx context.Context, question string) []byte {
		reply, err := step(ctx, []byte(question))
		if err != nil {
			return append([]byte{stepFailed}, err.Error()...)
		}
		return append([]byte{stepTaken}, reply...)
	})
}

// AskStep is [Queue.Ask] for a topic of [Queue.HandleStep]. The worker's own error is a [StepError].
func (q *Queue) AskStep(ctx context.Context, node, topic string, request []byte) ([]byte, error) {
	answer, err := q.Ask(ctx, node, topic, string(request))
	if err != nil {
		return nil, err
	}
	if answer[0] == stepFailed {
		return nil, StepError(answer[1:])
	}
	return answer[1:], nil
}
