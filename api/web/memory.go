package web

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
	// length is the size of the message being read, or -1 if that is not known.
	length int64
	read   int64 // of that message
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
	wanted = min(wanted, maxBody)
	if wanted > b.share.Held() {
		if err := b.share.WaitBriefly(b.ctx, wanted); err != nil {
			return 0, service.Refusal(err)
		}
	}
	defer b.share.Guard(b.interrupt)()
	n, err := b.ReadCloser.Read(p[:min(len(p), allowance.Piece)])
	b.read += int64(n)
	return n, err
}

func (b *admittedBody) interrupt() {
	_ = b.control.SetReadDeadline(time.Now()) // it fails only if the connection is closed already
}

// nextMessage is called before each message of an upload, whose earlier ones have left memory.
func (b *admittedBody) nextMessage() {
	b.length = -1
	b.read = 0
	b.share.Release()
}

// guardedWriter is a response whose client is dropped if it stalls while others wait for the call's share.
type guardedWriter struct {
	http.ResponseWriter
	control *http.ResponseController
	share   *allowance.Share
}

func (w *guardedWriter) Write(data []byte) (written int, _ error) {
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

func (w *guardedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *guardedWriter) guard() (end func()) { return w.share.Guard(w.interrupt) }

func (w *guardedWriter) interrupt() {
	_ = w.control.SetWriteDeadline(time.Now()) // it fails only if the connection is closed already
}

// newCall returns a call that keeps to a share.
func newCall(opts *Options, w http.ResponseWriter, r *http.Request, share *allowance.Share) *call {
	control := http.NewResponseController(w)
	ctx := allowance.WithShare(r.Context(), share)
	body := &admittedBody{ReadCloser: r.Body, ctx: ctx, control: control, share: share, length: r.ContentLength}
	r = r.WithContext(ctx)
	r.Body = body
	return &call{opts: opts, w: &guardedWriter{ResponseWriter: w, control: control, share: share}, r: r, body: body}
}
