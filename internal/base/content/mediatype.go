package content

import (
	"bytes"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"
)

// BinaryTypes are the media types, besides text and JSON, that an attachment may have.
var BinaryTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"}

// IsText reports whether an attachment of a media type reaches the model as text.
func IsText(mediaType string) bool {
	return strings.HasPrefix(mediaType, "text/") || mediaType == "application/json"
}

// DetectMediaType tells the type of a file that came without one. It never names a charset, which
// would be a guess. A file of no known type counts as text, so that decoding it says what is wrong.
func DetectMediaType(data []byte) string {
	sniffed, _, _ := strings.Cut(http.DetectContentType(data), ";")
	switch {
	case (IsText(sniffed) || sniffed == "application/octet-stream") && isDisplacedPDF(data):
		return "application/pdf"
	case sniffed == "application/pdf" || IsText(sniffed):
		return sniffed
	case sniffed == "application/octet-stream":
		return "text/plain"
	case bytes.IndexByte(data, 0) >= 0:
		return sniffed
	case slices.Contains(BinaryTypes, sniffed) && !utf8.Valid(data):
		return sniffed
	default:
		// Some formats begin with ordinary letters. A text that begins with "BM" is not a bitmap.
		return "text/plain"
	}
}

// isDisplacedPDF reports whether data is a PDF behind a few stray bytes, which readers accept and the sniffer does not.
// Unless those bytes are blank, it must also end as a PDF does, since a text may well mention the signature.
func isDisplacedPDF(data []byte) bool {
	const blank = "\ufeff\x00\t\n\f\r "
	before, _, found := bytes.Cut(data[:min(len(data), 1024)], []byte("%PDF-"))
	if !found {
		return false
	}
	return len(bytes.Trim(before, blank)) == 0 || bytes.HasSuffix(bytes.TrimRight(data, blank), []byte("%%EOF"))
}
