package httpcall

import (
	"context"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/runnel-dev/runnel/internal/base/allowance"
	"github.com/runnel-dev/runnel/internal/service"
)

// This file keeps a call's body and its response within the call's share of the frontend's memory.

// admittedBody is a request's body that is read only as far as the call's share covers it.
type admittedBody struct {
	io.ReadCloser
	ctx     context.Context
	control *http.ResponseController
	share   *allowance.Share
	// principal authenticates the call. It is nil for an upload, which has been authenticated before it is read.
	principal func() (service.Principal, error)
	refusal   error // why no more is read
	// length is the size of the message being read, or -1 if that is not known.
	length         int64
	read, admitted int64 // of that message
	// waited is how long the client has taken over the piece that is being read.
	waited time.Duration
}

// growth is the factor by which the share for a message of unknown length grows. The call keeps what it has read
// while it waits for more, so that must be little beside what it waits for.
const growth = 32

func (b *admittedBody) Read(p []byte) (int, error) {
	wanted := b.length
	if wanted < 0 {
		for wanted = allowance.Trivial; wanted <= b.read; {
			wanted *= growth
		}
	}
	wanted = min(wanted, MaxBody)
	if b.refusal == nil && b.share != nil && wanted > b.admitted {
		b.admitted = wanted
		b.refusal = b.admit(wanted)
	}
	if b.refusal != nil {
		return 0, b.refusal
	}
	return b.readPiece(p)
}

// admit makes the share a size. A stranger must not hold memory that others wait for.
func (b *admittedBody) admit(bytes int64) (err error) {
	if b.principal != nil && bytes > allowance.Trivial {
		_, err = b.principal()
	}
	if err == nil {
		err = b.share.WaitBriefly(b.ctx, bytes)
	}
	if err == nil {
		return nil
	}
	if b.principal != nil {
		// Many clients look for an answer only once they have sent everything, and would see just a broken connection.
		_, _ = io.CopyN(io.Discard, b.ReadCloser, MaxBody)
	}
	return service.Refusal(err)
}

// readPiece reads no further than the end of the current piece. One read ends with the first byte that comes, so the
// client's time is added up over the piece.
func (b *admittedBody) readPiece(p []byte) (int, error) {
	left := allowance.Piece - b.read%allowance.Piece
	if left == allowance.Piece {
		b.waited = 0
	}
	began := time.Now()
	end := b.share.GuardRest(b.waited, b.interrupt)
	n, err := b.ReadCloser.Read(p[:min(int64(len(p)), left)])
	end()
	if b.share.Held() > allowance.Trivial {
		b.waited += time.Since(began)
	}
	b.read += int64(n)
	return n, err
}

func (b *admittedBody) interrupt() {
	_ = b.control.SetReadDeadline(time.Now()) // it fails only if the connection is closed already
}

// NextMessage is called before each message of an upload, whose earlier ones have left memory.
func (c *Call) NextMessage() {
	b := c.body
	b.principal = nil
	b.length = -1
	b.read = 0
	b.admitted = 0
	b.share.Release()
}

// SpoolBody is called before a body that goes to disk as it arrives, and so needs no share.
func (c *Call) SpoolBody() { c.body.share = nil }

// guardedWriter is a response whose client is dropped if it stalls while others wait for the call's share.
type guardedWriter struct {
	http.ResponseWriter
	control *http.ResponseController
	share   *allowance.Share
}

func (w *guardedWriter) Write(data []byte) (written int, _ error) {
	AllowWrite(w)
	for piece := range slices.Chunk(data, allowance.Piece) {
		end := w.guard()
		n, err := w.ResponseWriter.Write(piece)
		end()
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, nil
}

// FlushError and Unwrap are for [http.ResponseController].
func (w *guardedWriter) FlushError() error {
	defer w.guard()()
	return w.control.Flush()
}

// Flush is for libraries that look for an [http.Flusher].
func (w *guardedWriter) Flush() {
	AllowWrite(w)
	_ = w.FlushError() // a failure cancels the request's context
}

func (w *guardedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *guardedWriter) guard() (end func()) { return w.share.Guard(w.interrupt) }

func (w *guardedWriter) interrupt() {
	_ = w.control.SetWriteDeadline(time.Now()) // it fails only if the connection is closed already
}
