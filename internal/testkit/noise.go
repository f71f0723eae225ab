package testkit

import (
	"encoding/base64"
	"math/rand/v2"
)

// Noise returns text of a size that compresses badly, so that it is about as large in a store as in a process.
// It is the same each time.
func Noise(size int) string {
	random := make([]byte, base64.StdEncoding.DecodedLen(size+4))
	_, _ = rand.NewChaCha8([32]byte{}).Read(random) // It never fails.
	return base64.StdEncoding.EncodeToString(random)[:size]
}
