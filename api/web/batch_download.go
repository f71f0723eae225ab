package web

import (
	"cmp"
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/api/httpcall"
	"github.com/runnel-dev/runnel/internal/batchfile"
	"github.com/runnel-dev/runnel/internal/service"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// errCutShort is the cause of a failure that comes after a part of a file has been sent.
var errCutShort = errors.New("the download was cut short")

// serveDownload answers with a batch's results as a file.
func (b *batchFiles) serveDownload(ctx context.Context, c *call) error {
	principal, err := c.Principal()
	if err != nil {
		return err
	}
	request := new(runnelv1.GetBatchRequest)
	if err := c.decodePath(request); err != nil {
		return err
	}
	batch, err := c.Service.GetBatch(ctx, principal, request)
	if err != nil {
		return err
	}
	format, err := requestedFormat(c.R)
	if err != nil {
		return err
	}

	out := &download{w: c.W, format: format, batch: batch, results: resultsOf(ctx, c.Service, principal, batch)}
	send := func() error { return out.writeFile(out, (*batchfile.Writer).Finish) }
	if format == batchfile.XLSX {
		send = func() error { return b.sendWorkbook(ctx, principal.Tenant, out) }
	}
	if format == batchfile.JSONL { // it needs no temporary file
		return out.end(c, send())
	}
	return out.end(c, b.files.with(ctx, principal.Tenant, send))
}

func requestedFormat(r *http.Request) (batchfile.Format, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return "", httpcall.Invalid("query", "%v", err)
	}
	for name, values := range query {
		if name != "format" || len(values) > 1 {
			return "", httpcall.Invalid(name, "the only parameter is format, given once")
		}
	}
	format := cmp.Or(batchfile.Format(query.Get("format")), batchfile.JSONL)
	if !slices.Contains(batchfile.ResultFormats, format) {
		return "", httpcall.Invalid("format", "must be one of %q", batchfile.ResultFormats)
	}
	return format, nil
}

func resultsOf(
	ctx context.Context, s *service.Service, principal service.Principal, batch *runnelv1.Batch,
) batchfile.Results {
	return func(visit func(*runnelv1.BatchResult) error) error {
		request := &runnelv1.StreamBatchResultsRequest{BatchId: batch.GetId()}
		for result, err := range s.StreamBatchResults(ctx, principal, request) {
			if err == nil {
				err = visit(result)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
}

// sendWorkbook holds a workbook's place only while it puts the file together on disk, so that neither a slow store
// nor a slow client keeps others' workbooks waiting.
func (b *batchFiles) sendWorkbook(ctx context.Context, tenant string, out *download) error {
	spool, err := batchfile.TempFile()
	if err != nil {
		return err
	}
	defer spool.Close()
	finish := func(w *batchfile.Writer) error { return b.workbooks.with(ctx, tenant, w.Finish) }
	if err := out.writeFile(spool, finish); err != nil {
		return err
	}
	if _, err := spool.Seek(0, io.SeekStart); err != nil {
		return err
	}
	_, err = io.Copy(out, spool)
	return err
}

// download is a response that becomes a file with its first byte. Until then, a failure can be a plain error.
type download struct {
	w       http.ResponseWriter
	format  batchfile.Format
	batch   *runnelv1.Batch
	results batchfile.Results

	notes      func() []string // what has been found not to fit the format so far
	begun      bool
	clientGone bool
}

// writeFile writes the results to the download itself, or to a file that is copied to it later.
func (d *download) writeFile(to io.Writer, finish func(*batchfile.Writer) error) error {
	w, err := batchfile.NewWriter(to, d.format, d.batch.GetSpec().GetColumns())
	if err != nil {
		return err
	}
	defer w.Close()
	d.notes = w.Notes
	if err := d.results(w.Write); err != nil {
		return err
	}
	return finish(w)
}

func (d *download) Write(data []byte) (int, error) {
	if !d.begun {
		d.begun = true
		d.w.Header().Set("Content-Type", d.format.ContentType())
		name := d.batch.GetId() + d.format.Extension()
		disposition := mime.FormatMediaType("attachment", map[string]string{"filename": name})
		d.w.Header().Set("Content-Disposition", disposition)
		setNotice(d.w.Header(), strings.Join(d.notes(), " "))
	}
	n, err := d.w.Write(data)
	d.clientGone = err != nil
	return n, err
}

// end takes the outcome of writing the file, and returns the error to answer the call with.
func (d *download) end(c *call, err error) error {
	_, isRefusal := errors.AsType[*service.Error](err)
	switch {
	case err == nil:
		_, _ = d.Write(nil) // an empty file needs its headers too, and it fails only if the client has gone
		return nil
	case d.begun:
		if !d.clientGone {
			_ = c.Failure("download", err) // this logs it if it is unexpected, and the client cannot be told
		}
		return &service.Error{Kind: service.Unavailable, Cause: errCutShort}
	case isRefusal || isDiskError(err):
		return err
	default: // the results do not fit the format
		return httpcall.Invalid("format", "%v", err)
	}
}
