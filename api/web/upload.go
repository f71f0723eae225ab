package web

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protojson"
)

// refusedTimeout is how long the rest of a refused upload is waited for. To close the connection at
// once, with data on its way, could reset it before the client has read the refusal.
const refusedTimeout = time.Second

// upload sends each JSON value of the body as one message. The limits of size and time hold for
// each of them, so an upload can be of any length and is never in memory whole.
func (m method) upload(ctx context.Context, x exchange) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := x.bridge.conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true}, m.name)
	if err != nil {
		return err
	}
	// This drops a byte-order mark, and turns the UTF-16 that one announces into UTF-8.
	text := transform.NewReader(x.r.Body, unicode.BOMOverride(transform.Nop))
	body := &uploadBody{source: text, control: http.NewResponseController(x.w)}
	reply := m.reply.New().Interface()
	// The server can refuse while the client is quiet, as when its key is revoked.
	var answer errgroup.Group
	answer.Go(func() error {
		err := stream.RecvMsg(reply)
		if err != nil && ctx.Err() == nil {
			body.refuse()
		}
		return err
	})

	if err := m.sendAll(stream, body); err != nil && !body.isRefused() {
		cancel()          // the stream is cancelled, not closed, so no half of a batch starts
		_ = answer.Wait() // nothing may use the response after the handler has returned
		return badBody(err)
	}
	if err := answer.Wait(); err != nil {
		return err
	}
	return x.reply(http.StatusOK, reply)
}

// sendAll returns an error only if the body cannot be read.
func (m method) sendAll(stream grpc.ClientStream, body *uploadBody) error {
	decoder := json.NewDecoder(body)
	for {
		body.expectMessage(decoder.InputOffset())
		var data json.RawMessage
		err := decoder.Decode(&data)
		if errors.Is(err, io.EOF) {
			_ = stream.CloseSend() // its errors come from RecvMsg
			return nil
		}
		if err != nil {
			return err
		}
		message := m.request.New().Interface()
		if err := protojson.Unmarshal(data, message); err != nil {
			return err
		}
		if stream.SendMsg(message) != nil {
			return nil // the server has answered, and RecvMsg says how
		}
	}
}

// uploadBody reads a body within limits of size and time that move on with each message.
type uploadBody struct {
	source      io.Reader
	read, limit int64

	mu      sync.Mutex // orders the changes of the deadline
	control *http.ResponseController
	refused bool
}

func (b *uploadBody) Read(p []byte) (int, error) {
	if b.read >= b.limit {
		return 0, &http.MaxBytesError{Limit: maxBody}
	}
	n, err := b.source.Read(p[:min(int64(len(p)), b.limit-b.read)])
	b.read += int64(n)
	return n, err
}

// expectMessage sets the limits for a message that begins at an offset.
func (b *uploadBody) expectMessage(offset int64) {
	b.limit = offset + maxBody
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.refused {
		b.allowRead(bodyTimeout)
	}
}

// refuse stops the wait for the client. It may be called during a Read.
func (b *uploadBody) refuse() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.refused = true
	b.allowRead(refusedTimeout)
}

func (b *uploadBody) isRefused() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.refused
}

func (b *uploadBody) allowRead(timeout time.Duration) {
	_ = b.control.SetReadDeadline(time.Now().Add(timeout)) // if it fails, so will the read
}
