package web

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/runnel-dev/runnel/api/httpcall"
	"github.com/runnel-dev/runnel/api/web/markdown"
)

// markdownRoute parses answers for the console, whose content policy lets it build no markup from a string. It is no
// part of the API. It reads nothing that is stored, so any credential will do.
var markdownRoute = route{"markdown", "POST /console/markdown", serveMarkdown}

const (
	maxMarkdownTexts = 200
	maxMarkdownBody  = 2 << 20
	markdownTextTime = 500 * time.Millisecond // so that one intricate text leaves time for the others
	markdownTime     = 2 * time.Second
)

// markdownSlots bounds the processors and the memory that parsing can take from runs.
var markdownSlots = make(chan struct{}, 2)

func serveMarkdown(ctx context.Context, c *call) error {
	if _, err := c.Principal(); err != nil {
		return err
	}
	var request struct {
		Texts []string `json:"texts"`
	}
	if err := json.NewDecoder(http.MaxBytesReader(c.W, c.R.Body, maxMarkdownBody)).Decode(&request); err != nil {
		return httpcall.Invalid("body", "must be a JSON object of at most 2 MiB, with a list of texts")
	}
	if len(request.Texts) > maxMarkdownTexts {
		return httpcall.Invalid("texts", "has more than %d texts", maxMarkdownTexts)
	}
	data, err := json.Marshal(map[string]any{"documents": parseTexts(ctx, request.Texts)})
	if err != nil {
		return err
	}
	httpcall.WriteJSON(c.W, http.StatusOK, data)
	return nil
}

// parseTexts returns a document for each text. Those for which no time is left have no blocks.
func parseTexts(ctx context.Context, texts []string) []markdown.Document {
	ctx, cancel := context.WithTimeout(ctx, markdownTime)
	defer cancel()
	documents := make([]markdown.Document, len(texts))
	select {
	case markdownSlots <- struct{}{}:
		defer func() { <-markdownSlots }()
	case <-ctx.Done():
		return documents
	}
	for i, text := range texts {
		textCtx, cancel := context.WithTimeout(ctx, markdownTextTime)
		documents[i] = markdown.Parse(textCtx, text)
		cancel()
	}
	return documents
}
