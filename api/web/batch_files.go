package web

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/runnel-dev/runnel/internal/service"
)

// These bound the disk and the memory that batches' files take on a frontend.
const (
	maxFileBytes = 64 << 20
	filesAtOnce  = 8
	// A client decides how long its file stays, so one tenant must not have every place.
	tenantFilesAtOnce = filesAtOnce / 2
	workbooksAtOnce   = 2
	placeTimeout      = 30 * time.Second
)

// batchFiles serves the routes that read and write batches' files.
type batchFiles struct {
	files     *semaphore.Weighted
	tenants   sync.Map // a *semaphore.Weighted for each tenant's part of files
	workbooks *semaphore.Weighted
}

func newBatchFiles() *batchFiles {
	return &batchFiles{files: semaphore.NewWeighted(filesAtOnce), workbooks: semaphore.NewWeighted(workbooksAtOnce)}
}

// withFilePlace does work that keeps a file on disk, once there is a place for one.
func (b *batchFiles) withFilePlace(ctx context.Context, tenant string, work func() error) error {
	own, _ := b.tenants.LoadOrStore(tenant, semaphore.NewWeighted(tenantFilesAtOnce))
	return withPlace(ctx, own.(*semaphore.Weighted), func() error { return withPlace(ctx, b.files, work) })
}

// withPlace does work once one of the places is free, or refuses it after placeTimeout.
func withPlace(ctx context.Context, places *semaphore.Weighted, work func() error) error {
	waiting, cancel := context.WithTimeout(ctx, placeTimeout)
	defer cancel()
	if places.Acquire(waiting, 1) != nil {
		busy := service.Errorf(service.ResourceExhausted, "FRONTEND_BUSY",
			"this frontend is busy with other files just now; send the call again")
		busy.RetryAfter = time.Second
		return busy
	}
	defer places.Release(1)
	return work()
}
