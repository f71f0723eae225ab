package web

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/agent/lifecycle"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const (
	// keepalive is also how long a quiet stream's status line is held back in case an error comes.
	keepalive = 5 * time.Second
	// readAhead lets a burst of messages share one write. A slow client holds these and streamWindow.
	readAhead = 8
)

var eventKind = new(runnelv1.Event).ProtoReflect().Descriptor().Oneofs().ByName("kind")

// label returns the ID and the name of a message's event.
func label(message proto.Message) (id, name string) {
	switch message := message.(type) {
	case *runnelv1.Event:
		if kind := message.ProtoReflect().WhichOneof(eventKind); kind != nil {
			name = string(kind.Name())
		}
		return strconv.FormatInt(message.GetSequence(), 10), name
	case *runnelv1.BatchResult:
		return strconv.FormatInt(message.GetIndex(), 10), "result"
	case *runnelv1.Batch:
		return message.GetState().String(), "batch"
	}
	return "", ""
}

// resume makes a request go on after the event whose ID is last. Where the request has no field
// for that, the function that it returns picks out what the client has already.
func resume(request proto.Message, last string) (seen func(proto.Message) bool, err error) {
	const header = "Last-Event-ID"
	none := func(proto.Message) bool { return false }
	if last == "" {
		return none, nil
	}
	if _, ok := request.(*runnelv1.WatchBatchRequest); ok {
		// A batch is sent whole, so only one that is still at rest has nothing new to say.
		return func(message proto.Message) bool {
			state := message.(*runnelv1.Batch).GetState()
			same := state.String() == last
			last = ""
			return same &&
				(state == runnelv1.BatchState_BATCH_STATE_PAUSED || lifecycle.BatchEnded(state))
		}, nil
	}
	position, err := strconv.ParseInt(last, 10, 64)
	if err != nil || position < 0 || position == math.MaxInt64 {
		return nil, invalid(header, "%.50q is not the ID of an event", last)
	}
	switch request := request.(type) {
	case *runnelv1.WatchRunRequest:
		request.AfterSequence = position
	case *runnelv1.StreamBatchResultsRequest:
		request.FirstIndex = position + 1
	case *runnelv1.CreateRunRequest:
		if request.GetRequestId() == "" {
			return nil, invalid(header,
				"without a request_id this would start another run; resume with GET /v1/runs/{run_id}:watch")
		}
		return func(message proto.Message) bool { return message.(*runnelv1.Event).GetSequence() <= position }, nil
	}
	return none, nil
}

// stream serves any server stream as server-sent events.
func (m method) stream(ctx context.Context, x exchange, request proto.Message) error {
	seen, err := resume(request, x.r.Header.Get("Last-Event-ID"))
	if err != nil {
		return err
	}
	stream, err := x.bridge.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, m.name)
	if err != nil {
		return err
	}
	if err := stream.SendMsg(request); err != nil && !errors.Is(err, io.EOF) { // after EOF, RecvMsg has the status
		return err
	}

	messages := make(chan proto.Message, readAhead)
	var ending error // set before messages is closed
	go func() {
		defer close(messages)
		for ending == nil {
			message := m.reply.New().Interface()
			ending = stream.RecvMsg(message)
			if ending == nil && !seen(message) {
				select {
				case messages <- message:
				case <-ctx.Done():
					ending = ctx.Err()
				}
			}
		}
	}()

	events := &eventWriter{w: x.w}
	quiet := time.NewTicker(keepalive)
	defer quiet.Stop()
	for events.err == nil {
		select {
		case <-quiet.C:
			events.write([]byte(": keepalive\n\n"))
		case message, ok := <-messages:
			if !ok {
				return events.end(ending)
			} else if err := events.send(message); err != nil {
				return events.end(err)
			}
		}
		if len(messages) == 0 && events.err == nil {
			events.err = http.NewResponseController(x.w).Flush()
		}
	}
	return nil // the client has gone
}

// eventWriter sends the status line with the first thing written, so that until then a failure
// can be a plain HTTP error.
type eventWriter struct {
	w      http.ResponseWriter
	buffer []byte
	begun  bool
	err    error // the client's connection failed
}

func (e *eventWriter) write(data []byte) {
	if !e.begun {
		e.begun = true
		e.w.Header().Set("Content-Type", "text/event-stream")
		e.w.Header().Set("X-Accel-Buffering", "no") // or nginx holds events back
	}
	allowWrite(e.w)
	_, e.err = e.w.Write(data)
}

// send writes a message as one data line, which holds because JSON escapes every line break.
func (e *eventWriter) send(message proto.Message) error {
	id, name := label(message)
	data, err := toJSON.MarshalAppend(fmt.Appendf(e.buffer[:0], "id: %s\nevent: %s\ndata: ", id, name), message)
	if err != nil {
		return err
	}
	data = append(data, "\n\n"...)
	e.write(data)
	if cap(data) <= 16<<10 { // a stream can stay open for days
		e.buffer = data
	}
	return nil
}

// end finishes the response, or returns the error if it is not too late for a plain one.
func (e *eventWriter) end(err error) error {
	switch complete := errors.Is(err, io.EOF); {
	case !e.begun && complete:
		e.w.WriteHeader(http.StatusNoContent) // the one answer that stops an EventSource reconnecting
	case !e.begun:
		return err
	case !complete:
		// Not "error", which is an EventSource's own name for a lost connection.
		e.write(fmt.Appendf(nil, "event: stream_error\ndata: %s\n\n", toFailure(err).json()))
	}
	return nil
}
