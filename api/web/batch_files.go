package web

import (
	"context"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/runnel-dev/runnel/internal/service"
)

// These bound the work that batches' files give a frontend. What a download keeps on disk is bound only by its batch.
const (
	maxFileBytes    = 64 << 20
	maxItemsBytes   = 1 << 30 // a template can make a file's items far larger than the file
	checkTimeout    = 2 * time.Minute
	filesAtOnce     = 8 // on disk
	workbooksAtOnce = 2 // in memory
	placeTimeout    = 30 * time.Second
)

// batchFiles serves the routes that read and write batches' files.
type batchFiles struct {
	files, workbooks *places
}

func newBatchFiles() *batchFiles {
	return &batchFiles{files: newPlaces(filesAtOnce), workbooks: newPlaces(workbooksAtOnce)}
}

// places limit how much work of one kind goes on at once. A client decides how long its work takes, so a tenant can
// have only half of them.
type places struct {
	all       *semaphore.Weighted
	tenants   sync.Map // a *semaphore.Weighted for each tenant's part of all
	perTenant int64
}

func newPlaces(count int64) *places {
	return &places{all: semaphore.NewWeighted(count), perTenant: count / 2}
}

// with does work once there is a place for it, or refuses it after placeTimeout.
func (p *places) with(ctx context.Context, tenant string, work func() error) error {
	waiting, cancel := context.WithTimeout(ctx, placeTimeout)
	defer cancel()
	own, _ := p.tenants.LoadOrStore(tenant, semaphore.NewWeighted(p.perTenant))
	for _, limit := range []*semaphore.Weighted{own.(*semaphore.Weighted), p.all} {
		if limit.Acquire(waiting, 1) != nil {
			busy := service.Errorf(service.ResourceExhausted, "FRONTEND_BUSY",
				"this frontend is busy with other such calls just now; send the call again")
			busy.RetryAfter = time.Second
			return busy
		}
		defer limit.Release(1)
	}
	return work()
}

const (
	noticeHeader   = "Runnel-Notice"
	maxNoticeBytes = 2000 // proxies refuse long headers
)

// setNotice tells a person how a file was read or written, if there is anything to tell. The text can have names
// from the file, so all but printable ASCII is percent-encoded.
func setNotice(header http.Header, text string) {
	var value strings.Builder
	for _, c := range text {
		if value.Len() > maxNoticeBytes {
			value.WriteString("...")
			break
		}
		if c < ' ' || c > '~' || c == '%' {
			value.WriteString(url.PathEscape(string(c)))
		} else {
			value.WriteRune(c)
		}
	}
	if text != "" {
		header.Set(noticeHeader, value.String())
	}
}
