package peers

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"

	"github.com/runnel-dev/runnel/internal/store"
)

// ErrGone says that the worker is not subscribed to the store, most likely because it has stopped.
var ErrGone = errors.New("the worker is not connected")

// HandlerError is the error with which the other process handled a request, in that process's words.
type HandlerError string

func (e HandlerError) Error() string { return string(e) }

// The kinds of frames. Each has its sender's ID and the request's number.
const (
	requestFrame = "request" // its body is the topic, a space and the message
	replyFrame   = "reply"   // its body is the reply
	failureFrame = "failure" // its body is a HandlerError
)

// lastRequest numbers this process's requests, so that each reply finds its own.
var lastRequest atomic.Int64

// Request is a kind of peer request. Its value is its topic, which has no spaces.
type Request[Message, Reply any] string

type handler func(ctx context.Context, body string) (reply []byte, err error)

// Send sends the request to one worker, and waits for the reply until ctx ends. ctx should have a
// deadline, because a worker that dies or has no handler never replies.
func (topic Request[Message, Reply]) Send(
	ctx context.Context, p *Peers, worker string, message Message,
) (Reply, error) {
	var none Reply
	body, err := encode(message)
	if err != nil {
		return none, err
	}
	reply, err := p.request(ctx, worker, string(topic)+" "+string(body))
	if err != nil {
		return none, err
	}
	return decode[Reply](reply)
}

// Handle sets the function that replies to these requests in this process. Each request has a goroutine
// of its own. The text of an error goes to the sender, so it must hold no secret.
func (topic Request[Message, Reply]) Handle(p *Peers, handle func(context.Context, Message) (Reply, error)) {
	p.handlers.Store(string(topic), handler(func(ctx context.Context, body string) ([]byte, error) {
		message, err := decode[Message](body)
		if err != nil {
			return nil, err
		}
		reply, err := handle(ctx, message)
		if err != nil {
			return nil, err
		}
		return encode(reply)
	}))
}

func (p *Peers) request(ctx context.Context, worker, body string) (string, error) {
	number := lastRequest.Add(1)
	replied := make(chan store.Frame, 1)
	p.awaited.Store(number, replied)
	defer p.awaited.Delete(number)

	subscribed, err := p.sendFrame(ctx, worker, requestFrame, number, body)
	if err != nil {
		return "", err
	}
	if !subscribed {
		return "", ErrGone
	}
	select {
	case frame := <-replied:
		if frame.Kind == failureFrame {
			return "", HandlerError(frame.Body)
		}
		return frame.Body, nil
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

func (p *Peers) sendFrame(ctx context.Context, to, kind string, number int64, body string) (subscribed bool, _ error) {
	reply, err := p.runner.Call(ctx, "send_frame", to, kind, number, body)
	reply.Scan(&subscribed)
	return subscribed, err
}

func (p *Peers) receiveFrame(frame store.Frame) {
	switch frame.Kind {
	case requestFrame:
		topic, body, _ := strings.Cut(frame.Body, " ")
		if handle, ok := p.handlers.Load(topic); ok {
			p.store.Go(func() { p.reply(frame, handle.(handler), body) })
		}
	case replyFrame, failureFrame:
		if replied, ok := p.awaited.LoadAndDelete(frame.Number); ok {
			replied.(chan store.Frame) <- frame
		}
	}
}

func (p *Peers) reply(request store.Frame, handle handler, body string) {
	ctx := p.store.Context()
	kind := replyFrame
	reply, err := handle(ctx, body)
	if err != nil {
		kind = failureFrame
		reply = []byte(err.Error())
	}
	// If the reply cannot be sent, the sender gives up at its own deadline.
	_, _ = p.sendFrame(ctx, request.ID, kind, request.Number, string(reply))
}
