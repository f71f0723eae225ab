package batchfile

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"

	"google.golang.org/protobuf/proto"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// Input is a file that has been checked. It is not safe for concurrent use.
type Input struct {
	Count   int64    // of the items
	Total   int64    // of the rows, also those beyond the limit
	Digest  string   // a hash of the items, attachments included
	Columns []string // all but custom_id, in order
	Sheets  []string // of a workbook, hidden ones too
	Notices []string // what the user should know about how the file was read; each lacks a capital and a full stop
	Invalid Mistakes // those of the items that will fail without running, because of SkipInvalid

	file  File
	size  int64
	opts  Options
	sheet *chosenSheet // nil unless the file is a workbook
	ids   idSet
}

// Check reads a whole file, also beyond the limit. Unless ctx ends, the options are not valid or a disk fails, its
// error is a *[Mistakes]. The file must stay open while the input is in use, and the input must be closed.
func Check(ctx context.Context, file File, opts Options) (*Input, error) {
	if err := opts.Validate(); err != nil {
		return nil, err
	}
	in := &Input{file: file, opts: opts, ids: idSet{}, Invalid: Mistakes{Name: opts.Name}}
	err := in.open(ctx)
	if err == nil {
		err = in.checkRows(ctx)
	}
	if err == nil && (opts.SkipInvalid || in.Invalid.Count() == 0) {
		return in, nil
	}
	in.Close()
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if isSystemFault(err) {
		return nil, err
	}
	if err != nil {
		in.Invalid.Listed = append(in.Invalid.Listed, in.place(asMistake(err)))
	}
	in.Invalid.Sheets = in.Sheets
	in.Invalid.Columns = in.Columns
	return nil, &in.Invalid
}

// Close frees the input's temporary file, if it has one.
func (in *Input) Close() {
	if in.sheet != nil {
		in.sheet.Close()
	}
}

// place adds the sheet to a mistake.
func (in *Input) place(mistake *Mistake) *Mistake {
	if in.sheet != nil {
		mistake.Sheet = in.sheet.Name
	}
	return mistake
}

// unit returns what messages call the place of a row.
func (in *Input) unit() string {
	if in.sheet != nil {
		return "row"
	}
	return "line"
}

// checkRows fills in the exported fields. It returns a mistake of the whole file, and lists those of rows in Invalid.
func (in *Input) checkRows(ctx context.Context) error {
	all, err := in.rows()
	if err != nil {
		in.Columns = asMistake(err).columns
		return err
	}
	var columns names
	var runnable int64
	isTooWide := false
	digest := newDigest()
	err = in.scan(ctx, all, func(e entry) error {
		if e.number > maxItems && (in.opts.Limit == 0 || in.opts.Limit > maxItems) {
			return fmt.Errorf("there are more than %d rows; split the file", maxItems)
		}
		if e.mistake != nil && (in.isInUse(e.number) || !in.opts.SkipInvalid) {
			in.Invalid.add(e.mistake)
		}
		in.Total = e.number
		if !in.isInUse(e.number) {
			return nil
		}
		if e.mistake == nil {
			runnable++
		}
		in.Count++
		for _, name := range e.row.columns() {
			isTooWide = !columns.add(name) || isTooWide
		}
		return cmp.Or(digest.add(e.item), in.checkSize(digest.size))
	})
	in.Columns = columns.list
	switch {
	case err != nil:
		return err
	case in.Count == 0:
		return errors.New("there are no rows to run")
	case runnable == 0 && in.opts.SkipInvalid:
		return errors.New("every row has a mistake, so there is nothing to run")
	}
	if err := in.opts.Template.checkQuoting(in.Columns); err != nil {
		return err
	}
	in.Invalid.Skippable = runnable > 0 && !in.opts.SkipInvalid
	in.Digest = digest.String()
	in.Notices = all.notices()
	if isTooWide {
		in.Notices = append(in.Notices, fmt.Sprintf(
			"the rows have more than %d different columns, so the results can only be JSON Lines", maxColumns))
	}
	if in.opts.Template == nil && !columns.has[inputKey] {
		in.Notices = append(in.Notices, `there is no template and no column "input", so the agent gets only the files`)
	}
	return nil
}

// checkSize returns a mistake of the whole file if its items so far have too many bytes.
func (in *Input) checkSize(size int64) error {
	if in.opts.MaxBytes == 0 || size <= in.opts.MaxBytes {
		return nil
	}
	message := fmt.Sprintf("with their prompts, the rows come to more than %d MiB", in.opts.MaxBytes>>20)
	return &Mistake{Message: message, Setting: SettingLimit}
}

// isInUse reports whether the row with a given number is within the limit.
func (in *Input) isInUse(number int64) bool { return number <= cmp.Or(in.opts.Limit, maxItems) }

// entry is a row with the item that it gives.
type entry struct {
	number  int64 // counting from 1
	row     row
	item    *runnelv1.BatchItem
	mistake *Mistake // if there is one, the item is one that fails
}

// scan calls visit with each row, and stops at the first mistake of the whole file.
func (in *Input) scan(ctx context.Context, all rows, visit func(entry) error) error {
	for number := int64(1); ctx.Err() == nil; number++ {
		r, err := all.next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		e := entry{number: number, row: r}
		if err == nil {
			e.item, err = in.item(r, number)
		}
		if err != nil {
			e.mistake = in.place(asMistake(err))
			if !e.mistake.isOfRow {
				return err
			}
			if len(r.cells) > maxColumns { // they would leave no room in the results for the other rows' columns
				e.row.cells = []cell{{key: idKey, text: r.id(number)}}
			}
			e.item = failedItem(e.row, number, e.mistake)
		}
		if err := visit(e); err != nil {
			return err
		}
	}
	return ctx.Err()
}

// itemDigest hashes items. A batch that is submitted again under its request ID must have the same digest, so what
// is hashed must not change.
type itemDigest struct {
	sum  hash.Hash
	data []byte // kept for its room
	size int64  // of all the items so far
}

func newDigest() *itemDigest { return &itemDigest{sum: sha256.New()} }

func (d *itemDigest) add(item *runnelv1.BatchItem) (err error) {
	d.data, err = proto.MarshalOptions{Deterministic: true}.MarshalAppend(d.data[:0], item)
	fmt.Fprintf(d.sum, "%d:", len(d.data))
	d.sum.Write(d.data)
	d.size += int64(len(d.data))
	return err
}

func (d *itemDigest) String() string { return hex.EncodeToString(d.sum.Sum(nil)) }
