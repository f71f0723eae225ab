package wire

import "github.com/runnel-dev/runnel/internal/model"

// IsImage reports whether m is in one of the formats that OpenAI and Anthropic take.
func IsImage(m model.Media) bool {
	return m.Type == "image/png" || m.Type == "image/jpeg" || m.Type == "image/gif" || m.Type == "image/webp"
}

// IsPDF reports whether m is a PDF.
func IsPDF(m model.Media) bool { return m.Type == "application/pdf" }
