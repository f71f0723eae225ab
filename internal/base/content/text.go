// Package content reads the files and text that callers send: it tells a file's media type, and turns
// text into UTF-8.
package content

import (
	"bytes"
	"errors"
	"fmt"
	"mime"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrUnknownCharset means that text is declared to be in an encoding that cannot be read.
var ErrUnknownCharset = errors.New("unknown charset")

// Charset returns the charset that a Content-Type names. It is empty if the Content-Type names none or
// is malformed.
func Charset(contentType string) string {
	_, parameters, _ := mime.ParseMediaType(contentType)
	return parameters["charset"]
}

// DecodeText returns text as UTF-8 without a byte-order mark. The encoding is the one that a byte-order
// mark announces, or else the charset, or else UTF-8; it is never guessed. An error gives the cause, and
// does not say which text it is about.
func DecodeText(data []byte, charset string) ([]byte, error) {
	declared, err := FindCharset(charset)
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
	// A decoder does not fail on bad bytes, but writes U+FFFD in their place. So that character is a
	// sign of bad bytes, unless the original had it too.
	if offset := bytes.IndexRune(text, utf8.RuneError); offset >= 0 && !holdsReplacement(data) {
		return nil, fmt.Errorf("line %d has bytes that are not valid in its encoding", lineAt(text, offset))
	}
	return text, nil
}

// FindCharset returns the encoding of that name. For UTF-8, which "" also means, that is [encoding.Nop], so its
// bytes are left for the caller to check.
func FindCharset(name string) (encoding.Encoding, error) {
	switch strings.ToLower(name) {
	case "", "utf-8", "utf8", "us-ascii", "ascii":
		// htmlindex would silently repair bad UTF-8, and read ASCII as Windows-1252.
		return encoding.Nop, nil
	case "utf-16":
		// htmlindex would guess the byte order.
		return unicode.UTF16(unicode.LittleEndian, unicode.ExpectBOM), nil
	}
	found, err := htmlindex.Get(name)
	if err != nil {
		return nil, fmt.Errorf("%w %.100q", ErrUnknownCharset, name)
	}
	return found, nil
}

// holdsReplacement reports whether data has the bytes of U+FFFD in UTF-8 or UTF-16.
func holdsReplacement(data []byte) bool {
	return bytes.Contains(data, []byte("\uFFFD")) || bytes.Contains(data, []byte{0xFD, 0xFF}) ||
		bytes.Contains(data, []byte{0xFF, 0xFD})
}

// firstInvalid returns the offset of the first byte that is not valid UTF-8.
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
