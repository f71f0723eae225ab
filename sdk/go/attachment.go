package sdk

import (
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/runnel-dev/runnel/internal/base/content"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// maxAttachment is the server's limit on a whole request.
const maxAttachment = 16 << 20

// ReadAttachment is [NewAttachment] for a file.
func ReadAttachment(path string) (*runnelv1.Attachment, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxAttachment+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxAttachment {
		return nil, fmt.Errorf("%s is larger than 16 MiB", path)
	}
	return NewAttachment(path, data)
}

// NewAttachment makes an attachment of an image, a PDF or a text. It goes by the content, because the extensions of
// files are many and often wrong.
func NewAttachment(name string, data []byte) (*runnelv1.Attachment, error) {
	mediaType, data, err := content.Attachable(name, data)
	if err != nil {
		return nil, err
	}
	return &runnelv1.Attachment{MediaType: mediaType, Name: filepath.Base(name), Data: data}, nil
}
