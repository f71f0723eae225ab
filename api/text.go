package api

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/runnel-dev/runnel/internal/agent"
)

// ErrUnknownCharset means that text is declared to be in an encoding that cannot be read.
var ErrUnknownCharset = errors.New("unknown charset")

// DecodeText returns text as UTF-8 without a byte-order mark. A mark decides the encoding, then the
// charset, which may be empty, and then UTF-8 is required: nothing is guessed. Errors give the cause
// and leave it to the caller to name the text.
func DecodeText(data []byte, charset string) ([]byte, error) {
	declared, err := findCharset(charset)
	if err != nil {
		return nil, err
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(declared.NewDecoder()), data)
	switch {
	case errors.Is(err, unicode.ErrMissingBOM):
		return nil, errors.New("UTF-16 needs a byte-order mark, or the charset utf-16le or utf-16be")
	case err != nil:
		return nil, err
	case bytes.IndexByte(text, 0) >= 0:
		return nil, errors.New("it holds NUL bytes, so it is binary, UTF-32, or UTF-16 without a byte-order mark")
	case !utf8.Valid(text):
		offset := firstInvalid(text)
		return nil, fmt.Errorf("line %d has the byte 0x%02X, which is not valid UTF-8",
			lineAt(text, offset), text[offset])
	}
	// A decoder does not fail on bad bytes. It writes U+FFFD, which a file may also hold itself.
	if offset := bytes.IndexRune(text, utf8.RuneError); offset >= 0 && !holdsReplacement(data) {
		return nil, fmt.Errorf("line %d has bytes that are not valid in its encoding", lineAt(text, offset))
	}
	return text, nil
}

func findCharset(name string) (encoding.Encoding, error) {
	switch strings.ToLower(name) {
	case "", "utf-8", "utf8", "us-ascii", "ascii": // the index would repair UTF-8, and read ASCII as Windows-1252
		return encoding.Nop, nil
	case "utf-16": // the index would guess the byte order
		return unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM), nil
	}
	found, err := htmlindex.Get(name)
	if err != nil {
		return nil, fmt.Errorf("%w %q", ErrUnknownCharset, agent.Cut(name, 100))
	}
	return found, nil
}

// holdsReplacement reports whether data has the bytes of U+FFFD in UTF-8 or UTF-16.
func holdsReplacement(data []byte) bool {
	return bytes.Contains(data, []byte("\uFFFD")) || bytes.Contains(data, []byte{0xFD, 0xFF}) ||
		bytes.Contains(data, []byte{0xFF, 0xFD})
}

func firstInvalid(text []byte) (offset int) {
	for {
		r, size := utf8.DecodeRune(text[offset:])
		if r == utf8.RuneError && size <= 1 {
			return offset
		}
		offset += size
	}
}

func lineAt(text []byte, offset int) int { return 1 + bytes.Count(text[:offset], []byte("\n")) }
