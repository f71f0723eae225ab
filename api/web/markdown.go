package web

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"github.com/runnel-dev/runnel/api/httpcall"
	"github.com/runnel-dev/runnel/api/web/markdown"
)

const markdownPattern = "POST /console/markdown"

const (
	maxMarkdownTexts = 200
	maxMarkdownBody  = 2 << 20
	markdownTextTime = 500 * time.Millisecond // so that one intricate text leaves time for the others
	markdownTime     = 2 * time.Second        // for finding a place, and again for parsing
	// parsesAtOnce bounds the processors and the memory that parsing can take from runs.
	parsesAtOnce = 2
)

// markdownParser parses answers for the console, whose content policy lets it build no markup from a string. Its
// route is no part of the API. It reads nothing that is stored, so any credential will do.
type markdownParser struct {
	places *places
}

// parsedText is a document as the console gets it.
type parsedText struct {
	markdown.Document
	// Late says that it has no blocks for lack of time, so another try may give it some.
	Late bool `json:"late,omitempty"`
}

func newMarkdownParser() markdownParser {
	return markdownParser{places: newPlaces(parsesAtOnce)}
}

func (p markdownParser) serve(ctx context.Context, c *call) error {
	principal, err := c.Principal()
	if err != nil {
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
	documents, err := p.parse(ctx, principal.Tenant, request.Texts)
	if err != nil {
		return err
	}
	data, err := json.Marshal(map[string]any{"documents": documents})
	if err != nil {
		return err
	}
	httpcall.WriteJSON(c.W, http.StatusOK, data)
	return nil
}

// parse returns documents for as many of the texts as it has time to begin. The console sends the rest again.
func (p markdownParser) parse(ctx context.Context, tenant string, texts []string) ([]parsedText, error) {
	waiting, cancel := context.WithTimeout(ctx, markdownTime)
	defer cancel()
	documents := make([]parsedText, 0, len(texts))
	err := p.places.with(waiting, tenant, func() error {
		began := time.Now()
		for _, text := range texts {
			if time.Since(began) > markdownTime {
				break
			}
			documents = append(documents, parseText(ctx, text))
		}
		return nil
	})
	return documents, err
}

func parseText(ctx context.Context, text string) parsedText {
	ctx, cancel := context.WithTimeout(ctx, markdownTextTime)
	defer cancel()
	document := markdown.Parse(ctx, text)
	return parsedText{Document: document, Late: document.Blocks == nil && ctx.Err() != nil}
}
