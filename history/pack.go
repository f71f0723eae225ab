package history

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"github.com/klauspost/compress/zstd"
)

// errMalformed means that the database returned a value that this package cannot have written.
var errMalformed = errors.New("a stored value is malformed")

// The first byte of a packed value says how the rest is stored.
const (
	packedPlain byte = iota
	packedZstd
)

const (
	// compressFrom is the size from which compression saves enough to be worth its time.
	compressFrom = 2 << 10
	// coders is how many values are compressed at once, and how many are decompressed. Each coder keeps its buffers.
	coders = 2
	// maxUnpacked is above the size of anything stored. It keeps a damaged header from claiming more.
	maxUnpacked = 1 << 30
)

// The coders are made on first use, so that a program that opens no history does not pay for them.
// Their constructors fail only for an invalid option.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(coders),
			zstd.WithWindowSize(pageBytes))
		return encoder
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(coders), zstd.WithDecoderMaxMemory(maxUnpacked))
		return decoder
	})
)

// pack returns a copy of data as it is stored: compressed if that helps, and nil for nil.
func pack(data []byte) []byte {
	if data == nil {
		return nil
	}
	if len(data) >= compressFrom {
		packed := encoder().EncodeAll(data, append(make([]byte, 0, len(data)/4), packedZstd))
		if len(packed) < len(data) {
			return packed
		}
	}
	return append(append(make([]byte, 0, 1+len(data)), packedPlain), data...)
}

func unpack(packed []byte) ([]byte, error) {
	if len(packed) == 0 {
		return nil, nil
	}
	switch packed[0] {
	case packedPlain:
		return packed[1:], nil
	case packedZstd:
		data, err := decoder().DecodeAll(packed[1:], nil)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", errMalformed, err)
		}
		return data, nil
	default:
		return nil, errMalformed
	}
}

// packList packs values as one, each after its length.
func packList[T string | []byte](values []T) []byte {
	size := 0
	for _, value := range values {
		size += binary.MaxVarintLen32 + len(value)
	}
	data := make([]byte, 0, size)
	for _, value := range values {
		data = binary.AppendUvarint(data, uint64(len(value)))
		data = append(data, value...)
	}
	return pack(data)
}

func unpackList[T string | []byte](packed []byte) ([]T, error) {
	data, err := unpack(packed)
	if err != nil {
		return nil, err
	}
	var values []T
	for len(data) > 0 {
		var size int
		size, data, err = cutSize(data)
		if err != nil {
			return nil, err
		}
		values = append(values, T(data[:size:size]))
		data = data[size:]
	}
	return values, nil
}

// cutSize reads a number from the start of data. It is at most the length of the rest.
func cutSize(data []byte) (size int, rest []byte, _ error) {
	number, width := binary.Uvarint(data)
	if width <= 0 || number > uint64(len(data)-width) {
		return 0, nil, errMalformed
	}
	return int(number), data[width:], nil
}
