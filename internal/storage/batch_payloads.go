package storage

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/runnel-dev/runnel/history"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	"github.com/runnel-dev/runnel/queue"
)

// All items of a batch are stored before the first one runs, and their attachments can be far larger than Redis.
// So if there is a history, an item's payload goes straight there, and its first entry has only the digest and the
// size. The payload stays there until the batch is deleted: neither moving nor retrying the item copies it.

// savePayloads commits the payloads of items in history, and leaves their digests in the entries. It must come before
// the items are stored, so that no item is without its payload.
func (s *Storage) savePayloads(ctx context.Context, batchID string, items []queue.NewRun) error {
	if s.history == nil {
		return nil
	}
	payloads := map[string][]history.Chunk{}
	for _, item := range items {
		entry := item.Created
		if len(entry.GetPayload()) == 0 {
			continue
		}
		sum := sha256.Sum256(entry.GetPayload())
		digest := base64.RawURLEncoding.EncodeToString(sum[:])
		var chunks []history.Chunk
		for name, data := range queue.PayloadChunks(1, entry.GetPayload()) {
			chunks = append(chunks, history.Chunk{Name: name, Data: data})
		}
		payloads[digest] = chunks
		entry.BatchPayload = digest
		entry.ChunkedSize = int64(len(entry.GetPayload()))
		entry.Payload = nil
	}
	if len(payloads) == 0 {
		return nil
	}
	err := s.history.SaveBatchPayloads(ctx, items[0].Created.GetOrigin().GetTenant(), batchID, payloads)
	if history.IsFull(err) { // an upload that does not fit is removed, and one that met an outage is kept
		return fmt.Errorf("%w to take the batch's attachments; free some space on the history's disk, "+
			"of which an upload leaves the last %s", queue.ErrFull, humanize.IBytes(history.Reserve))
	}
	return err
}

// chunksOf returns the reader that has the chunks of an entry's payload.
func (s *Storage) chunksOf(entry *storev1.Entry) queue.ChunkReader {
	if entry.GetBatchPayload() == "" {
		return s
	}
	return batchPayload{storage: s, batchID: entry.GetOrigin().GetBatchId(), digest: entry.GetBatchPayload()}
}

// batchPayload is a payload that history keeps with a batch.
type batchPayload struct {
	storage         *Storage
	batchID, digest string
}

// missingPayloadError is a [queue.ErrNotFound] that can serve as the error of a failed item.
type missingPayloadError struct{}

func (missingPayloadError) Error() string {
	return "the item's attachments are missing from the history, or damaged"
}
func (missingPayloadError) Unwrap() error { return queue.ErrNotFound }

// ReadChunks implements [queue.ChunkReader].
func (p batchPayload) ReadChunks(ctx context.Context, _ string, names []string) ([][]byte, error) {
	s := p.storage
	if s.history == nil {
		return nil, errHistoryAdded
	}
	var chunks [][]byte
	err := s.payloadReads.do(ctx, func() (err error) {
		chunks, err = s.history.ReadBatchPayload(ctx, p.batchID, p.digest, names)
		if errors.Is(err, history.ErrNotFound) || history.IsDamaged(err) {
			return missingPayloadError{}
		}
		return err
	})
	return chunks, err
}

// DeleteOrphanedPayloads deletes the payloads of the batches that Redis has lost, as it does those that were uploaded
// after a backup which is then restored. They stay for as long as history has a run of their batch.
func (s *Storage) DeleteOrphanedPayloads(ctx context.Context) (err error) {
	for batchID := ""; err == nil; {
		batchID, err = s.history.NextBatchWithPayloads(ctx, batchID)
		if batchID == "" {
			break
		}
		err = s.deletePayloadsIfOrphaned(ctx, batchID)
	}
	return err
}

func (s *Storage) deletePayloadsIfOrphaned(ctx context.Context, batchID string) error {
	isLost, err := s.isLost(ctx, owner{batch: batchID})
	if err != nil || !isLost {
		return err
	}
	return s.history.DeleteUnusedPayloads(ctx, batchID)
}
