package service

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/base/content"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// userMessage is the request for a run, or an item of a batch.
type userMessage interface {
	GetInput() string
	GetAttachments() []*runnelv1.Attachment
}

// checkAttachments puts a request's files in their stored form: a media type without parameters, and
// text in UTF-8. Only that form is fingerprinted, redacted and shown to the model.
func checkAttachments(request userMessage) error {
	if len(request.GetAttachments()) > maxAttachments {
		return tooLarge("attachments", "has more than %d files", maxAttachments)
	}
	size := len(request.GetInput())
	for i, attachment := range request.GetAttachments() {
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
	err := cmp.Or(checkName("attachments.name", attachment.GetName()), checkName("attachments.media_type", mediaType))
	if err != nil {
		return err
	}
	file := describeFile(index, attachment)
	if content.IsText(mediaType) {
		attachment.Data, err = decodeTextFile(file, declared, attachment.GetData())
		if err != nil {
			return err
		}
	} else if !slices.Contains(content.BinaryTypes, mediaType) {
		return invalid("attachments.media_type", "%s is %q, which is not text, JSON or one of %s",
			file, mediaType, strings.Join(content.BinaryTypes, ", "))
	}
	if len(attachment.GetData()) == 0 {
		return invalid("attachments.data", "is required, and %s is empty", file)
	}
	return nil
}

// decodeTextFile returns a text file as UTF-8. Errors call the file by its description.
func decodeTextFile(description, contentType string, data []byte) ([]byte, error) {
	text, err := content.DecodeText(data, content.Charset(contentType))
	if errors.Is(err, content.ErrUnknownCharset) {
		return nil, invalid("attachments.media_type", "%s has the %v", description, err)
	}
	if err != nil {
		return nil, invalid("attachments.data", "%s cannot be read as text: %v; %s", description, err, encodingAdvice)
	}
	return text, nil
}

const encodingAdvice = `save it as UTF-8, or name its encoding in the media type, ` +
	`as in "text/plain; charset=windows-1252"`

func describeFile(index int, attachment *runnelv1.Attachment) string {
	if attachment.GetName() == "" {
		return fmt.Sprintf("file %d", index+1)
	}
	return fmt.Sprintf("the file %q", attachment.GetName())
}
