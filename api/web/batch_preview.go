package web

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/runnel-dev/runnel/api/httpcall"
	"github.com/runnel-dev/runnel/internal/batchfile"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const (
	previewPrompts    = 5
	previewCharacters = 2000 // of each prompt
)

// preview is the reply to a batch form with dry_run. [previewSchema] describes its fields.
type preview struct {
	Ready        bool             `json:"ready"`
	RowCount     int64            `json:"row_count"`
	FileRowCount int64            `json:"file_row_count"`
	Digest       string           `json:"digest"`
	Sheets       []string         `json:"sheets,omitempty"`
	Columns      []string         `json:"columns,omitempty"`
	Notices      []string         `json:"notices,omitempty"`
	Prompts      []previewPrompt  `json:"prompts,omitempty"`
	Mistakes     []previewMistake `json:"mistakes,omitempty"`
	MistakeCount int64            `json:"mistake_count"`
	Skippable    bool             `json:"skippable"`
}

type previewPrompt struct {
	CustomID string `json:"custom_id"`
	Input    string `json:"input"`
	Cut      bool   `json:"cut"`
}

type previewMistake struct {
	Sheet   string            `json:"sheet"`
	Line    int               `json:"line"`
	Message string            `json:"message"`
	Field   batchfile.Setting `json:"field"`
}

func previewOfMistakes(mistakes *batchfile.Mistakes) *preview {
	p := &preview{
		Sheets:       mistakes.Sheets,
		Columns:      mistakes.Columns,
		MistakeCount: mistakes.Count(),
		Skippable:    mistakes.Skippable,
	}
	for _, m := range mistakes.Listed {
		p.Mistakes = append(p.Mistakes, previewMistake{m.Sheet, m.Line, m.Message, m.Setting})
	}
	return p
}

func previewOfInput(ctx context.Context, input *batchfile.Input) (*preview, error) {
	p := previewOfMistakes(&input.Invalid)
	p.Ready = true
	p.RowCount = input.Count
	p.FileRowCount = input.Total
	p.Digest = input.Digest
	p.Sheets = input.Sheets
	p.Columns = input.Columns
	p.Notices = input.Notices

	errEnough := errors.New("there are prompts enough")
	err := input.Items(ctx, func(item *runnelv1.BatchItem) error {
		if item.GetError() == "" {
			start := fmt.Sprintf("%.*s", previewCharacters, item.GetInput())
			p.Prompts = append(p.Prompts, previewPrompt{item.GetCustomId(), start, start != item.GetInput()})
		}
		if len(p.Prompts) == previewPrompts {
			return errEnough
		}
		return nil
	})
	if err != nil && !errors.Is(err, errEnough) {
		return nil, err
	}
	return p, nil
}

func (c *call) replyPreview(p *preview) error {
	data, err := json.Marshal(p)
	if err != nil {
		return err
	}
	httpcall.WriteJSON(c.W, http.StatusOK, data)
	return nil
}
