package web

import (
	"context"
	"errors"
	"io"
	"iter"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/runnel-dev/runnel/api/httpcall"
	"github.com/runnel-dev/runnel/internal/batchfile"
	"github.com/runnel-dev/runnel/internal/batchfile/excel"
	"github.com/runnel-dev/runnel/internal/service"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// fileTimeout is how long a form with a batch's file may take to arrive.
const fileTimeout = 5 * time.Minute

// fieldHints follow the mistakes in a file that a field of the form may mend.
var fieldHints = map[batchfile.Setting]string{
	batchfile.SettingTemplate: "see the field template",
	batchfile.SettingSheet:    "see the field sheet",
	batchfile.SettingEncoding: "as in encoding=windows-1252",
	batchfile.SettingLimit:    "set a limit, split the file, or use `runnel batch submit`",
}

// serveForm starts a batch from a form with a file, or tells what that would do.
func (b *batchFiles) serveForm(ctx context.Context, c *call) error {
	err := b.admitForm(ctx, c)
	if err != nil {
		allowRead(c.W, refusedTimeout)
	}
	return err
}

// admitForm keeps a caller who may not start a batch from taking any disk.
func (b *batchFiles) admitForm(ctx context.Context, c *call) error {
	principal, err := c.Principal()
	if err != nil {
		return err
	}
	if err := principal.RequireScope(service.ScopeRun); err != nil {
		return err
	}
	return b.files.with(ctx, principal.Tenant, func() error { return b.submit(ctx, c, principal.Tenant) })
}

func (b *batchFiles) submit(ctx context.Context, c *call, tenant string) error {
	spool, err := batchfile.TempFile()
	if err != nil {
		return err
	}
	defer spool.Close()
	allowRead(c.W, fileTimeout)
	form, err := readBatchForm(c, spool)
	if err != nil {
		return err
	}
	input, err := b.check(ctx, tenant, spool, form.reading)
	if mistakes, ok := errors.AsType[*batchfile.Mistakes](err); ok {
		if form.dryRun {
			return c.replyPreview(previewOfMistakes(mistakes))
		}
		return invalidFile(mistakes)
	}
	if err != nil {
		return service.Refusal(err)
	}
	defer input.Close()
	if !form.dryRun {
		return startBatch(ctx, c, input, form.spec)
	}
	preview, err := previewOfInput(ctx, input)
	if err != nil {
		return service.Refusal(err)
	}
	return c.replyPreview(preview)
}

// check is [batchfile.Check] for a form. Only the opening of a workbook takes much memory, and that ends with it.
func (b *batchFiles) check(
	ctx context.Context, tenant string, file batchfile.File, opts batchfile.Options,
) (*batchfile.Input, error) {
	if err := opts.Validate(); err != nil {
		field := batchfile.SettingTemplate
		if mistake, ok := errors.AsType[*batchfile.Mistake](err); ok {
			field = mistake.Setting
		}
		return nil, httpcall.Invalid(string(field), "%v", err)
	}
	if !excel.IsContainer(file) {
		return checkWithinLimits(ctx, file, opts)
	}
	var input *batchfile.Input
	err := b.workbooks.with(ctx, tenant, func() (err error) {
		input, err = checkWithinLimits(ctx, file, opts)
		return err
	})
	return input, err
}

func checkWithinLimits(ctx context.Context, file batchfile.File, opts batchfile.Options) (*batchfile.Input, error) {
	limited, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	opts.MaxBytes = maxItemsBytes
	input, err := batchfile.Check(limited, file, opts)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return nil, fileOverLimit("takes more than %.0f minutes to check", checkTimeout.Minutes())
	}
	return input, err
}

func invalidFile(mistakes *batchfile.Mistakes) error {
	text := mistakes.Text(fieldHints)
	if mistakes.Skippable {
		text += "\nTo report such rows as failed and run the rest, send skip_invalid=true."
	}
	failure := service.Errorf(service.InvalidArgument, "INVALID_FILE", "%s", text)
	failure.Field = "file"
	return failure
}

func startBatch(ctx context.Context, c *call, input *batchfile.Input, spec *runnelv1.BatchSpec) error {
	principal, err := c.Principal() // again, since the credential may have ended while the file arrived
	if err != nil {
		return err
	}
	next, stop := iter.Pull2(input.Messages(ctx, spec))
	defer stop()
	receive := func(ctx context.Context) (*runnelv1.CreateBatchRequest, error) {
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		message, err, more := next()
		if !more {
			return nil, io.EOF
		}
		return message, err
	}
	batch, err := c.Service.CreateBatch(ctx, principal, receive)
	if err != nil {
		return err
	}
	setNotice(c.W.Header(), strings.Join(input.Notices, "; "))
	c.W.Header().Set("Location", "/v1/batches/"+url.PathEscape(batch.GetId()))
	return c.reply(http.StatusOK, batch)
}
