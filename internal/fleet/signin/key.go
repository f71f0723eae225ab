package signin

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// KeyVariable names the environment variable that holds the operator's key.
const KeyVariable = "RUNNEL_SIGN_IN_KEY"

const (
	minKeyLength = 32
	howToMakeKey = "make one with `openssl rand -base64 32`"

	// A sealed record is its format, the ID of its key, and then what AES-256-GCM makes of it.
	format    = 1
	keyIDSize = 8
	aesSize   = 32
)

// key encrypts records, which is called sealing them.
type key struct {
	source string // where it came from, for errors
	header []byte
	aead   cipher.AEAD
}

func newKey(text, source string) (*key, error) {
	text = strings.TrimSpace(text)
	if len(text) < minKeyLength {
		return nil, fmt.Errorf("%s must hold at least %d random characters: %s", source, minKeyLength, howToMakeKey)
	}
	derived, err := hkdf.Key(sha256.New, []byte(text), nil, "runnel sign-in", aesSize+keyIDSize)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(derived[:aesSize])
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return &key{source: source, header: append([]byte{format}, derived[aesSize:]...), aead: aead}, err
}

// seal encrypts a record. It can be opened only with the same binding, which is data that is authenticated
// with the record but not stored in it.
func (k *key) seal(record, binding []byte) []byte {
	return k.aead.Seal(slices.Clone(k.header), nil, record, binding)
}

// open returns nil for a record that was sealed with another binding, or has been altered.
func (k *key) open(sealed, binding []byte) ([]byte, error) {
	body, ok := bytes.CutPrefix(sealed, k.header)
	if !ok {
		return nil, fmt.Errorf("%s is not the key that it was stored under", k.source)
	}
	record, _ := k.aead.Open(nil, nil, body, binding)
	return record, nil
}

// keySource returns the key that encrypts sign-ins. If create is true, it may make a key where there is none.
// That is wanted only for storing a record, since a new key could not open an old one.
type keySource func(create bool) (*key, error)

// keyFromVariable returns the source of the key in KeyVariable. If the variable is not set, it returns the source
// that it was given.
func keyFromVariable(onSecret func(string), otherwise keySource) (keySource, error) {
	text := os.Getenv(KeyVariable)
	if text == "" {
		return otherwise, nil
	}
	onSecret(strings.TrimSpace(text))
	k, err := newKey(text, KeyVariable)
	return func(bool) (*key, error) { return k, nil }, err
}

func noFleetKey(bool) (*key, error) {
	return nil, fmt.Errorf("%s is not set: every worker needs the same key to encrypt sign-ins; %s",
		KeyVariable, howToMakeKey)
}

// keyFromFile keeps a key with the user's own settings, so that a copy of a project or its data holds
// no usable token. The file is read each time, since another process may have made it meanwhile.
func keyFromFile(onSecret func(string)) keySource {
	return func(create bool) (*key, error) {
		settings, err := os.UserConfigDir()
		if err != nil {
			return nil, fmt.Errorf("%s is not set, and there is no folder for a key file: %w", KeyVariable, err)
		}
		path := filepath.Join(settings, "runnel", "sign-in.key")
		text, err := os.ReadFile(path)
		if create && errors.Is(err, fs.ErrNotExist) {
			text, err = createKeyFile(path)
		}
		if err != nil {
			return nil, fmt.Errorf("%s is not set, and there is no key file in its place: %w", KeyVariable, err)
		}
		onSecret(strings.TrimSpace(string(text)))
		return newKey(string(text), path)
	}
}

// createKeyFile returns the file's content, which is another process's if that came first. The file is linked
// into place whole, because a link, unlike a rename, never replaces a key that is already in use.
func createKeyFile(path string) ([]byte, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), "draft")
	if err != nil {
		return nil, err
	}
	defer os.Remove(draft.Name())
	_, err = draft.WriteString(rand.Text() + rand.Text() + "\n")
	if err := errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return nil, err
	}
	if err := os.Link(draft.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return os.ReadFile(path)
}
