package content

import (
	"fmt"
	"slices"
)

// Attachable returns the media type of an image, a PDF or a text, and its data as a model gets it. It goes by the
// content, because the extensions of files are many and often wrong. Errors call the file by name.
func Attachable(name string, data []byte) (mediaType string, _ []byte, err error) {
	const unusable = "%s is not an image, a PDF or UTF-8 text"
	mediaType = DetectMediaType(data)
	if IsText(mediaType) {
		mediaType = "text/plain"
		data, err = DecodeText(data, "")
		if err != nil {
			return "", nil, fmt.Errorf(unusable+": %w; if it is text, save it as UTF-8", name, err)
		}
	} else if !slices.Contains(BinaryTypes, mediaType) {
		return "", nil, fmt.Errorf(unusable+": it is %s, and an image must be PNG, JPEG, GIF or WebP", name, mediaType)
	}
	if len(data) == 0 {
		return "", nil, fmt.Errorf("%s is empty", name)
	}
	return mediaType, data, nil
}
