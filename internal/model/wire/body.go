package wire

import (
	"encoding/base64"

	"github.com/runnel-dev/runnel/internal/base/rawjson"
	"github.com/runnel-dev/runnel/internal/model"
)

// NewBody returns a builder with about enough room for the body of req, so that it seldom has to grow.
func NewBody(req *model.Request, tools []byte) *rawjson.Builder {
	const options, perItem = 256, 96 // generous sizes for the JSON around the text
	size := options + len(req.System) + len(tools) + len(req.OutputSchema)
	for i := range req.Messages {
		m := &req.Messages[i]
		size += perItem + len(m.Text) + len(m.Native) + len(m.Unbound)
		for _, c := range m.Calls {
			size += perItem + len(c.Name) + len(c.Arguments)
		}
		for _, media := range m.Media {
			size += perItem + base64.StdEncoding.EncodedLen(len(media.Data))
		}
	}
	return rawjson.NewBuilder(size + size/8) // escapes make text longer
}
