package allowance

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync/atomic"
)

// This file admits what is read from a store, whose size is known only once it has been read.

// Read reads something into memory, piece by piece. Whatever fetches the pieces must pass their sizes to [Count],
// with the context that Read is given. Read may be called again after it has returned, so it must have no side effect.
type Read[T any] func(ctx context.Context) (T, error)

// Load calls read, and makes the share the size of what that has counted. If the share cannot grow as far, Load drops
// what has been read, waits for twice as much, and begins again. So it holds nothing while it waits, and reads no more
// than about three times what it returns.
func Load[T any](ctx context.Context, s *Share, read Read[T]) (T, error) {
	return load(ctx, s, read, (*Share).Wait)
}

// LoadBriefly is Load for work that can be refused: see [Share.WaitBriefly].
func LoadBriefly[T any](ctx context.Context, s *Share, read Read[T]) (T, error) {
	return load(ctx, s, read, (*Share).WaitBriefly)
}

func load[T any](
	ctx context.Context, s *Share, read Read[T], wait func(*Share, context.Context, int64) error,
) (none T, _ error) {
	if s == nil {
		return read(ctx)
	}
	for {
		m := &meter{Context: ctx, share: s}
		value, err := read(m)
		if !errors.Is(err, ErrNoRoom) {
			s.Force(m.counted.Load()) // it can only shrink, since each count has been admitted
			return value, err
		}
		if err := wait(s, ctx, nextGuess(m.counted.Load())); err != nil {
			return none, err
		}
	}
}

// nextGuess doubles a size. It keeps one that may still turn out small from waiting behind large ones.
func nextGuess(counted int64) int64 {
	if counted <= small {
		return min(2*counted, small)
	}
	return 2 * counted
}

// meter is the context of one call of a [Read].
type meter struct {
	context.Context
	share   *Share
	counted atomic.Int64
}

type meterKey struct{}

func (m *meter) Value(key any) any {
	if key == (meterKey{}) {
		return m
	}
	return m.Context.Value(key)
}

// Count adds to what a [Read] has in memory, or is about to fetch. If it returns [ErrNoRoom], the Read must return
// that, wrapped or not. With any other context, Count does nothing.
func Count(ctx context.Context, bytes int64) error {
	m, ok := ctx.Value(meterKey{}).(*meter)
	if !ok {
		return nil
	}
	counted := m.counted.Add(bytes)
	if counted > m.share.Held() && !m.share.Try(counted) {
		return ErrNoRoom
	}
	return nil
}

// CountAtLeast is Count for the size of all that a [Read] has so far, such as once that has been decompressed.
func CountAtLeast(ctx context.Context, total int64) error {
	m, ok := ctx.Value(meterKey{}).(*meter)
	if !ok {
		return nil
	}
	return Count(ctx, max(total-m.counted.Load(), 0))
}

// CountReads returns a reader that passes all that it reads to Count.
func CountReads(ctx context.Context, source io.Reader) io.Reader { return countedReader{ctx, source} }

type countedReader struct {
	ctx    context.Context
	source io.Reader
}

func (r countedReader) Read(p []byte) (int, error) {
	n, err := r.source.Read(p)
	return n, cmp.Or(Count(r.ctx, int64(n)), err)
}

// Uncounted returns a context in which Count does nothing. It is for fetching what has been counted beforehand.
func Uncounted(ctx context.Context) context.Context {
	return context.WithValue(ctx, meterKey{}, nil)
}
