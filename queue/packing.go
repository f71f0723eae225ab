package queue

import "github.com/klauspost/compress/s2"

// Large entries and chunks are compressed in Redis. S2 compresses less than zstd does, but it is fast enough
// for the hot path, where Redis then has fewer bytes to copy and to write to its disk.
const (
	// leastPacked is the size below which compressing saves too little.
	leastPacked = 2 << 10
	// packedMark starts a compressed entry. No protobuf message starts with a zero.
	packedMark = 0
	// packedSuffix ends the field of a compressed chunk. The content of a chunk can start with anything.
	packedSuffix = "z"
)

// pack returns data compressed, after some bytes that are left at zero, or nil if that is not worth it.
func pack(data []byte, headroom int) []byte {
	if len(data) < leastPacked {
		return nil
	}
	buffer := make([]byte, headroom+s2.MaxEncodedLen(len(data)))
	packed := buffer[:headroom+len(s2.Encode(buffer[headroom:], data))]
	if len(packed) > len(data)/8*7 {
		return nil
	}
	return packed
}

// packEntry returns an encoded entry as it is stored.
func packEntry(entry []byte) []byte {
	if packed := pack(entry, 1); packed != nil {
		return packed
	}
	return entry
}

// unpackEntry undoes packEntry. A damaged entry is returned as it is, and then fails to decode.
func unpackEntry(stored []byte) []byte {
	if len(stored) == 0 || stored[0] != packedMark {
		return stored
	}
	entry, err := s2.Decode(nil, stored[1:])
	if err != nil {
		return stored
	}
	return entry
}

// unpackedSize returns the size of what unpackEntry would return.
func unpackedSize(stored []byte) int {
	if len(stored) == 0 || stored[0] != packedMark {
		return len(stored)
	}
	size, err := s2.DecodedLen(stored[1:])
	if err != nil {
		return len(stored)
	}
	return size
}

// packChunk returns the field and the value with which a chunk is stored.
func packChunk(name string, chunk []byte) (field string, value []byte) {
	if packed := pack(chunk, 0); packed != nil {
		return name + packedSuffix, packed
	}
	return name, chunk
}
