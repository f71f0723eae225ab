package auth

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"
)

// KeyPrefix starts every key that [NewKey] makes, so that a secret scanner can find a leaked one.
const KeyPrefix = "rnl_"

// digest is the SHA-256 hash of an API key or a token.
type digest = [sha256.Size]byte

// NewKey returns a new API key and its hash. With 256 random bits a key cannot be guessed from a
// fast hash, so no call has to pay for a slow one.
func NewKey() (key, hash string) {
	key = KeyPrefix + strings.ToLower(rand.Text()+rand.Text())
	return key, Hash(key)
}

// Hash returns the hash of a key, in the form that the configuration stores.
func Hash(key string) string { return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(key))) }

func (k APIKey) digest() (digest, error) {
	sum, err := hex.DecodeString(strings.TrimPrefix(k.Hash, "sha256:"))
	if err != nil || len(sum) != sha256.Size {
		return digest{}, fmt.Errorf("the API key %q has no valid hash", k.Name)
	}
	return digest(sum), nil
}
