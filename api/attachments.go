package api

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/runnel-dev/runnel/internal/agent"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

var mediaTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"}

// DetectMediaType tells the type of a file that came without one. It never names a charset, which
// would be a guess. A file of no known type counts as text, so that its refusal says why it is not.
func DetectMediaType(data []byte) string {
	sniffed, _, _ := strings.Cut(http.DetectContentType(data), ";")
	switch {
	case sniffed == "application/pdf" || agent.IsTextType(sniffed):
		return sniffed
	case sniffed == "application/octet-stream":
		return "text/plain"
	case bytes.IndexByte(data, 0) >= 0 || slices.Contains(mediaTypes, sniffed) && !utf8.Valid(data):
		return sniffed
	default: // some signatures are ordinary words: a text that begins with "BM" is no bitmap
		return "text/plain"
	}
}

// checkAttachments puts a request's files in their stored form: a media type without parameters, and
// text in UTF-8. Fingerprints, redaction and the model all see that form only.
func checkAttachments(r *runnelv1.CreateRunRequest) error {
	if len(r.GetAttachments()) > maxAttachments {
		return tooLarge("attachments", "has more than %d files", maxAttachments)
	}
	size := len(r.GetInput())
	for i, attachment := range r.GetAttachments() {
		if err := checkAttachment(i, attachment); err != nil {
			return err
		}
		size += len(attachment.GetData())
		if size > MaxRequestBytes {
			return tooLarge("attachments", "as UTF-8, %s takes the request over the limit of 16 MiB",
				describeFile(i, attachment))
		}
	}
	return nil
}

func checkAttachment(index int, attachment *runnelv1.Attachment) error {
	declared := attachment.GetMediaType()
	mediaType, _, _ := strings.Cut(strings.ToLower(declared), ";")
	mediaType = strings.TrimSpace(mediaType)
	attachment.MediaType = mediaType
	if err := cmp.Or(checkName("attachments.name", attachment.GetName()),
		checkName("attachments.media_type", mediaType)); err != nil {
		return err
	}
	file := describeFile(index, attachment)
	if agent.IsTextType(mediaType) {
		_, parameters, _ := mime.ParseMediaType(declared) // malformed ones declare nothing, so UTF-8 is required
		text, err := DecodeText(attachment.GetData(), parameters["charset"])
		if errors.Is(err, ErrUnknownCharset) {
			return invalid("attachments.media_type", "%s has the %v", file, err)
		}
		if err != nil {
			return invalid("attachments.data", "%s cannot be read as text: %v; %s", file, err, encodingAdvice)
		}
		attachment.Data = text
	} else if !slices.Contains(mediaTypes, mediaType) {
		return invalid("attachments.media_type", "%s is %q, which is not text, JSON or one of %s",
			file, mediaType, strings.Join(mediaTypes, ", "))
	}
	if len(attachment.GetData()) == 0 {
		return invalid("attachments.data", "is required, and %s is empty", file)
	}
	return nil
}

const encodingAdvice = `save it as UTF-8, or name its encoding in the media type, ` +
	`as in "text/plain; charset=windows-1252"`

func describeFile(index int, attachment *runnelv1.Attachment) string {
	if attachment.GetName() == "" {
		return fmt.Sprintf("file %d", index+1)
	}
	return fmt.Sprintf("the file %q", attachment.GetName())
}
