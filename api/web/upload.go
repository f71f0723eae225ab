package web

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/runnel-dev/runnel/api/httpcall"
	"github.com/runnel-dev/runnel/internal/service"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// refusedTimeout is how long the rest of a refused upload is waited for. To close the connection at
// once, with data on its way, could reset it before the client has read the refusal.
const refusedTimeout = time.Second

// serveUpload creates a batch from a body that is one JSON message after another.
func serveUpload(ctx context.Context, c *call) error {
	if err := c.refuseQuery(); err != nil {
		return err
	}
	body := newUploadBody(c.Call)
	batch, err := createBatch(ctx, c, body)
	if err != nil {
		allowRead(c.W, refusedTimeout)
		return err
	}
	return c.reply(http.StatusOK, batch)
}

func createBatch(ctx context.Context, c *call, body *uploadBody) (*runnelv1.Batch, error) {
	principal, err := c.Principal()
	if err != nil {
		return nil, err
	}
	return c.Service.CreateBatch(ctx, principal, body.receive)
}

// uploadBody reads the messages of an upload. The limits of size and time apply to each message, so an
// upload can be of any length and is never in memory whole.
type uploadBody struct {
	call    *httpcall.Call
	limited *limitedReader
	decoder *json.Decoder
}

func newUploadBody(c *httpcall.Call) *uploadBody {
	// This drops a byte-order mark, and turns the UTF-16 that one announces into UTF-8.
	text := transform.NewReader(c.R.Body, unicode.BOMOverride(transform.Nop))
	limited := &limitedReader{source: text}
	return &uploadBody{call: c, limited: limited, decoder: json.NewDecoder(limited)}
}

// receive is a [service.Receive].
func (b *uploadBody) receive(ctx context.Context) (*runnelv1.CreateBatchRequest, error) {
	data, err := b.readValue(ctx)
	if errors.Is(err, io.EOF) {
		return nil, io.EOF
	}
	if err != nil {
		return nil, unreadMessage(err)
	}
	message := new(runnelv1.CreateBatchRequest)
	if err := protojson.Unmarshal(data, message); err != nil {
		return nil, httpcall.BadBody(err)
	}
	return message, nil
}

// unreadMessage explains an error of readValue. A message that is malformed or too large is bad input. Any other
// error means that the body ended early or could not be read, which interrupts the upload.
func unreadMessage(err error) error {
	_, malformed := errors.AsType[*json.SyntaxError](err)
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	if malformed || tooLarge {
		return httpcall.BadBody(err)
	}
	return errors.Join(httpcall.BadBody(err), service.ErrInterrupted)
}

// readValue reads the next JSON value. If ctx ends meanwhile, as it does when the client's key is revoked,
// it brings the read's deadline forward, which is the only way to interrupt a read of the body.
func (b *uploadBody) readValue(ctx context.Context) (json.RawMessage, error) {
	b.call.NextMessage()
	b.limited.limit = b.decoder.InputOffset() + httpcall.MaxBody
	allowRead(b.call.W, bodyTimeout)
	interrupted := make(chan struct{})
	forget := context.AfterFunc(ctx, func() {
		allowRead(b.call.W, refusedTimeout)
		close(interrupted)
	})
	var data json.RawMessage
	err := b.decoder.Decode(&data)
	if !forget() {
		<-interrupted // nothing may use the response after the handler has returned
	}
	return data, err
}

// allowRead sets how long the rest of a request's body may take.
func allowRead(w http.ResponseWriter, timeout time.Duration) {
	_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(timeout)) // if it fails, so will the read
}

// limitedReader is like http.MaxBytesReader, but its limit can be moved.
type limitedReader struct {
	source io.Reader
	offset int64 // how much has been read
	limit  int64 // the offset at which reading fails
}

func (r *limitedReader) Read(p []byte) (int, error) {
	allowed := min(int64(len(p)), r.limit-r.offset)
	if allowed <= 0 {
		return 0, &http.MaxBytesError{Limit: httpcall.MaxBody}
	}
	n, err := r.source.Read(p[:allowed])
	r.offset += int64(n)
	return n, err
}
