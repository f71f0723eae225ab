package scripted

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"errors"
)

// sign returns a signature that holds the reasoning and is valid only with the same binding. It needs no state,
// so a restarted server still accepts its earlier signatures.
func sign(binding, reasoning string) string {
	sum := sha256.Sum256([]byte(binding + "\x00" + reasoning))
	return base64.StdEncoding.EncodeToString(append(sum[:], reasoning...))
}

// prefixDigest is a digest of the part of a request that has been read so far. It is the binding of Claude's
// signatures, which cover everything that came before them.
type prefixDigest string

func (d *prefixDigest) extend(more ...any) {
	sum := sha256.Sum256(append([]byte(*d), marshal(more)...))
	*d = prefixDigest(hex.EncodeToString(sum[:]))
}

// verify checks a signature and notes its reasoning as replayed.
func (c *Conversation) verify(binding, signature string) (reasoning string, err error) {
	decoded, _ := base64.StdEncoding.DecodeString(signature)
	reasoning = string(decoded[min(len(decoded), sha256.Size):])
	if signature != sign(binding, reasoning) {
		return "", errors.New("invalid signature: it is missing, altered or from another conversation")
	}
	if reasoning != "" {
		c.Replayed = append(c.Replayed, reasoning)
	}
	return reasoning, nil
}
