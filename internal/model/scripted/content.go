package scripted

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/model"
)

var imageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

// addMedia adds media to a message, unless it is empty or its type is not allowed.
func addMedia(m *model.Message, media model.Media, allowed ...string) error {
	if len(media.Data) == 0 || !slices.Contains(allowed, media.Type) {
		return fmt.Errorf("the media of type %q is empty or not supported here", media.Type)
	}
	m.Media = append(m.Media, media)
	return nil
}

func fromDataURL(url, name string) model.Media {
	kind, encoded, _ := strings.Cut(strings.TrimPrefix(url, "data:"), ";base64,")
	data, _ := base64.StdEncoding.DecodeString(encoded) // addMedia rejects what is left empty
	return model.Media{Type: kind, Name: name, Data: data}
}

// textOr reads content that is a string or a list of parts.
func textOr[Part any](content json.RawMessage) (text string, parts []Part, err error) {
	if len(content) > 0 && content[0] == '[' {
		err = unmarshal(content, &parts)
	} else if len(content) > 0 {
		err = unmarshal(content, &text)
	}
	return text, parts, err
}

// markError turns the prefix "Error: " of a result into its error flag, for protocols that have no such flag.
func markError(m *model.Message) { m.Text, m.IsError = strings.CutPrefix(m.Text, "Error: ") }
