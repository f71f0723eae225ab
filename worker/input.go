package worker

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/mcppool"
)

// This file passes a server's requests for input to the run's client, and the answers back.

const (
	maxRounds   = 10
	maxQuestion = 64 << 10
	// liveWait bounds the wait for an answer while the server holds the call open.
	liveWait = 5 * time.Minute
)

// continuation is what a call needs in order to go on, on any worker.
type continuation struct {
	State string   `json:"state,omitempty"`
	IDs   []string `json:"ids"`
}

// question returns the entry for a call that came back asking. A client sees one request's
// parameters as they are, and several as an object by ID; it answers in the same shape.
func (f *flight) question(required *mcppool.InputRequired) *agent.Entry {
	next, requests := continuation{State: required.State}, map[string]json.RawMessage{}
	for _, request := range required.Requests {
		next.IDs, requests[request.ID] = append(next.IDs, request.ID), request.Params
	}
	asked, _ := json.Marshal(requests) // it was parsed from JSON
	if len(next.IDs) == 1 {
		asked = required.Requests[0].Params
	}
	state, _ := json.Marshal(next) // strings always encode

	f.mu.Lock()
	defer f.mu.Unlock()
	if input := f.call.InputAnswer(); len(next.IDs) == 0 || len(asked) > maxQuestion ||
		input != nil && input.Round >= maxRounds {
		return f.call.Failed("The call was given up: the server asked for input too often, or for too much.")
	}
	return f.call.InputRequested(agent.InputRequest{JSON: string(f.w.Redactor.Bytes(asked)), State: f.w.Redactor.Bytes(state)})
}

func resume(input *agent.InputAnswer) *mcppool.Resume {
	var next continuation
	if input == nil || input.Live || json.Unmarshal(input.State, &next) != nil {
		return nil
	}
	contents := map[string]json.RawMessage{next.IDs[0]: json.RawMessage(input.Text)}
	if len(next.IDs) > 1 {
		clear(contents)
		_ = json.Unmarshal([]byte(input.Text), &contents) // a request that has no answer is declined
	}
	responses := map[string]json.RawMessage{}
	for _, id := range next.IDs {
		responses[id] = response(input.Declined, contents[id])
	}
	return &mcppool.Resume{State: next.State, Responses: responses}
}

func response(declined bool, content json.RawMessage) json.RawMessage {
	if declined || !json.Valid(content) {
		return json.RawMessage(`{"action":"decline"}`)
	}
	return json.RawMessage(`{"action":"accept","content":` + string(content) + `}`)
}

// askLive answers a server that asks while it holds the call open.
func (f *flight) askLive(ctx context.Context, request mcppool.InputRequest) (json.RawMessage, error) {
	f.mu.Lock()
	earlier := f.call.InputAnswer()
	if f.asking || len(request.Params) > maxQuestion || earlier != nil && earlier.Round >= maxRounds {
		f.mu.Unlock()
		return nil, errors.New("the server asks too often, or for too much")
	}
	f.asking = true
	f.wait.delay.endLocked()
	f.commit(f.call.InputRequested(agent.InputRequest{JSON: string(f.w.Redactor.Bytes(request.Params)), Live: true}))
	key, expiry := f.call.Expiry(liveWait)
	f.mu.Unlock()
	defer f.locked(func() { f.asking = false })
	f.news()

	timer := time.NewTimer(liveWait)
	defer timer.Stop()
	for {
		f.mu.Lock()
		input := f.call.InputAnswer()
		if f.answered == nil {
			f.answered = make(chan struct{})
		}
		answered := f.answered
		f.mu.Unlock()
		if input != nil {
			return response(input.Declined, json.RawMessage(input.Text)), nil
		}
		select {
		case <-answered:
		case <-timer.C:
			if err := f.signal(ctx, key, expiry); err != nil {
				return nil, err
			}
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-f.soft.Done():
			return nil, context.Cause(f.soft)
		}
	}
}
