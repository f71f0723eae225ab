package store

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"
)

// This file reads a single Redis server that no [Store] may be open on.

// CountDeletions returns a number that rises whenever anything of the store under a prefix is deleted, be that in
// Redis or in history. It adds up the field "deleted" of the partitions' META hashes.
func CountDeletions(ctx context.Context, client *redis.Client, prefix string) (sum int64, _ error) {
	partitions, err := readMetaNumber(ctx, client, partitionPrefix(prefix, 0), "partitions")
	if err != nil {
		return 0, err
	}
	for index := range int(partitions) {
		count, err := readMetaNumber(ctx, client, partitionPrefix(prefix, index), "deleted")
		if err != nil {
			return 0, err
		}
		sum += count
	}
	return sum, nil
}

// Exists reports whether a store has ever been opened under a prefix.
func Exists(ctx context.Context, client *redis.Client, prefix string) (bool, error) {
	format, err := readMetaNumber(ctx, client, partitionPrefix(prefix, 0), "format")
	return format > 0, err
}

// HistoryID returns the ID of the history that the store under a prefix belongs to, or "" if there is none.
func HistoryID(ctx context.Context, client *redis.Client, prefix string) (string, error) {
	id, err := client.HGet(ctx, partitionPrefix(prefix, 0)+"meta", "history").Result()
	if errors.Is(err, redis.Nil) {
		return "", nil
	}
	return id, err
}

// readMetaNumber returns 0 for a field that is not set.
func readMetaNumber(ctx context.Context, client *redis.Client, partitionPrefix, field string) (int64, error) {
	number, err := client.HGet(ctx, partitionPrefix+"meta", field).Int64()
	if errors.Is(err, redis.Nil) {
		return 0, nil
	}
	return number, err
}
