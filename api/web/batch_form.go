package web

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"mime/multipart"
	"net/http"
	"os"
	"strconv"

	"github.com/runnel-dev/runnel/api/httpcall"
	"github.com/runnel-dev/runnel/internal/base/content"
	"github.com/runnel-dev/runnel/internal/batchfile"
	"github.com/runnel-dev/runnel/internal/service"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// maxFieldBytes is what all of a batch form's text fields may hold together. A prompt can be no longer.
const maxFieldBytes = 1 << 20

// maxVarColumns is how often var_column may be given. No file has more columns.
const maxVarColumns = 1000

// batchForm is a request to start a batch from a file, as `curl -F` or the console sends it.
type batchForm struct {
	spec *runnelv1.BatchSpec
	// reading never has columns for attachments, since the paths in them would name files of the server.
	reading batchfile.Options
	dryRun  bool

	given      map[string]bool
	fieldBytes int64 // of the text fields read so far
}

// readBatchForm reads a form, and copies its file to spool.
func readBatchForm(c *call, spool *os.File) (*batchForm, error) {
	agent := c.path["agent"]
	if err := cmp.Or(checkUTF8("agent", agent), c.refuseQuery()); err != nil {
		return nil, err
	}
	const mostBytes = maxFileBytes + 2*maxFieldBytes // with room for the parts' headers
	if c.R.ContentLength > mostBytes {
		return nil, fileTooLarge()
	}
	c.SpoolBody()
	c.R.Body = http.MaxBytesReader(c.W, c.R.Body, mostBytes)
	parts, err := c.R.MultipartReader()
	if err != nil {
		failure := service.Errorf(service.InvalidArgument, "INVALID_FIELD",
			"the body must be a multipart form, as in: curl -F file=@rows.csv")
		return nil, httpcall.WithStatus(http.StatusUnsupportedMediaType, failure)
	}
	f := &batchForm{spec: &runnelv1.BatchSpec{Run: &runnelv1.CreateRunRequest{Agent: agent}}, given: map[string]bool{}}
	if err := f.readParts(parts, spool); err != nil {
		return nil, err
	}
	// net/http notices that a client has gone only once the body has been read to its very end.
	if _, err := io.Copy(io.Discard, c.R.Body); err != nil {
		return nil, httpcall.BadBody(err)
	}
	if !f.given["file"] {
		return nil, httpcall.Invalid("file", "is required")
	}
	return f, nil
}

func fileTooLarge() error { return fileOverLimit("is larger than %d MiB", maxFileBytes>>20) }

func fileOverLimit(format string, args ...any) error {
	failure := service.Errorf(service.InvalidArgument, "LIMIT_EXCEEDED",
		"file: %s; split it, or use `runnel batch submit`", fmt.Sprintf(format, args...))
	failure.Field = "file"
	return httpcall.WithStatus(http.StatusRequestEntityTooLarge, failure)
}

func (f *batchForm) readParts(parts *multipart.Reader, spool *os.File) error {
	for {
		part, err := parts.NextPart()
		if err == io.EOF { //nolint:errorlint // a wrapped EOF means that the form was cut short
			return nil
		}
		if err != nil {
			return httpcall.BadBody(err)
		}
		if f.given[part.FormName()] && part.FormName() != "var_column" {
			return httpcall.Invalid(part.FormName(), "is given twice")
		}
		f.given[part.FormName()] = true
		if part.FormName() == "file" {
			err = f.readFile(part, spool)
		} else {
			err = f.readField(part)
		}
		if err != nil {
			return err
		}
	}
}

func (f *batchForm) readFile(part *multipart.Part, spool *os.File) error {
	f.reading.Name = part.FileName()
	if f.reading.Name == "" {
		return httpcall.Invalid("file", "must be a file, as in: curl -F file=@rows.csv")
	}
	size, err := io.Copy(spool, io.LimitReader(part, maxFileBytes+1))
	switch {
	case isDiskError(err):
		return err
	case err != nil:
		return httpcall.BadBody(err)
	case size > maxFileBytes:
		return fileTooLarge()
	}
	return nil
}

// isDiskError reports whether an error is that of a temporary file, and so the server's own fault.
func isDiskError(err error) bool {
	_, ok := errors.AsType[*fs.PathError](err)
	return ok
}

func (f *batchForm) readField(part *multipart.Part) error {
	name := part.FormName()
	data, err := io.ReadAll(io.LimitReader(part, maxFieldBytes-f.fieldBytes+1))
	if err != nil {
		return httpcall.BadBody(err)
	}
	f.fieldBytes += int64(len(data))
	if f.fieldBytes > maxFieldBytes {
		return httpcall.Invalid(name, "the text fields together must be at most %d MiB", maxFieldBytes>>20)
	}
	text, err := content.DecodeText(data, content.Charset(part.Header.Get("Content-Type")))
	if err == nil {
		err = f.set(name, string(text))
	}
	if err != nil {
		return httpcall.Invalid(name, "%v", err)
	}
	return nil
}

func (f *batchForm) set(name, value string) (err error) {
	switch name {
	case "template":
		if value != "" {
			f.reading.Template, err = batchfile.ParseTemplate(value)
		}
	case "var_column":
		if len(f.reading.Variables) == maxVarColumns {
			return fmt.Errorf("can be given at most %d times", maxVarColumns)
		}
		f.reading.Variables = append(f.reading.Variables, value)
	case "sheet":
		f.reading.Sheet = value
	case "encoding":
		f.reading.Encoding = value
	case "skip_invalid":
		f.reading.SkipInvalid, err = parseSwitch(value)
	case "limit":
		f.reading.Limit, err = parseCount(value)
	case "dry_run":
		f.dryRun, err = parseSwitch(value)
	case "budget_tokens":
		f.budget().Tokens, err = parseCount(value)
	case "budget_usd":
		f.budget().CostUsd, err = parseDollars(value)
	case "wait_for_approval":
		var wait bool
		wait, err = parseSwitch(value)
		if wait {
			f.spec.Run.OnAsk = runnelv1.AskPolicy_ASK_POLICY_WAIT
		}
	case "model":
		f.spec.Run.Model = value
	case "user_id":
		f.spec.Run.User = value
	case "request_id":
		f.spec.RequestId = value
	default:
		return errors.New("is not a field of the form, which has file, template, var_column, sheet, encoding, " +
			"skip_invalid, limit, dry_run, budget_tokens, budget_usd, wait_for_approval, model, user_id and request_id")
	}
	return err
}

// budget returns the spec's budget, which it has only once a field sets one.
func (f *batchForm) budget() *runnelv1.Budget {
	f.spec.Budget = cmp.Or(f.spec.GetBudget(), new(runnelv1.Budget))
	return f.spec.Budget
}

func parseSwitch(text string) (bool, error) {
	on, err := strconv.ParseBool(text)
	if err != nil {
		return false, errors.New("must be true or false")
	}
	return on, nil
}

// parseCount refuses zero, which would be taken for no limit.
func parseCount(text string) (int64, error) {
	count, err := strconv.ParseInt(text, 10, 64)
	if err != nil || count <= 0 {
		return 0, errors.New("must be a whole number above 0")
	}
	return count, nil
}

// parseDollars refuses zero too.
func parseDollars(text string) (float64, error) {
	amount, err := strconv.ParseFloat(text, 64)
	if err != nil || amount <= 0 || math.IsNaN(amount) || math.IsInf(amount, 0) {
		return 0, errors.New("must be a number above 0, with a decimal point, such as 2.50")
	}
	return amount, nil
}
