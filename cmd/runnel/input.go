package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/term"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/runnel-dev/runnel/api"
	"github.com/runnel-dev/runnel/internal/agent"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func fileName(path string) string {
	if path == "-" {
		return "standard input"
	}
	return path
}

// readFile reads a file, or standard input for "-". It stops at once at the limit or an interrupt.
func readFile(ctx context.Context, path string, limit int) ([]byte, error) {
	var data []byte
	done := make(chan error, 1)
	go func() { // even opening can block, on a named pipe
		var err error
		file := os.Stdin
		if path != "-" {
			if file, err = os.Open(path); err != nil {
				done <- err
				return
			}
			defer file.Close()
		}
		if data, err = io.ReadAll(io.LimitReader(file, int64(limit)+1)); len(data) > limit {
			err = fmt.Errorf("%s is over the limit of %d MiB", fileName(path), limit>>20)
		}
		done <- err
	}()
	select {
	case err := <-done:
		return data, err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

var errNotText = errors.New("not UTF-8 text")

// readText reads UTF-8, or the UTF-16 that a byte-order mark announces.
func readText(ctx context.Context, path string) (string, error) {
	data, err := readFile(ctx, path, agent.MaxText)
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	if err == nil && !utf8.Valid(data) {
		err = usagef("%s is %w", fileName(path), errNotText)
	}
	return string(data), err
}

// readSchema reads the file of --output-schema, if there is one.
func readSchema(ctx context.Context, path string) (string, error) {
	if path == "" {
		return "", nil
	}
	schema, err := readText(ctx, path)
	if err == nil && schema == "" {
		err = fmt.Errorf("%s is empty", fileName(path))
	}
	if err != nil {
		return "", fmt.Errorf("--output-schema: %w", err)
	}
	return schema, nil
}

// readPrompt joins the arguments and, unless it is a terminal, standard input.
func readPrompt(ctx context.Context, args []string) (string, error) {
	prompt := strings.Join(args, " ")
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		// A parent that leaves its pipe open would otherwise see a silent hang.
		hint := time.AfterFunc(3*time.Second, func() { notice("Waiting for standard input to end; add </dev/null if there is none.") })
		piped, err := readText(ctx, "-")
		hint.Stop()
		if errors.Is(err, errNotText) {
			return "", fmt.Errorf("%w; give an image or a PDF with --attach", err)
		} else if err != nil {
			return "", err
		}
		if prompt != "" && piped != "" {
			prompt += "\n\n"
		}
		prompt += piped
	}
	if !utf8.ValidString(prompt) {
		return "", usagef("the prompt is %w", errNotText)
	}
	return prompt, nil
}

// readAttachment goes by a file's content, because extensions are many and often wrong.
func readAttachment(ctx context.Context, path string) (*runnelv1.Attachment, error) {
	data, err := readFile(ctx, path, api.MaxRequestBytes)
	if err != nil {
		return nil, err
	}
	mediaType, _, _ := strings.Cut(http.DetectContentType(data), ";")
	switch {
	case len(data) == 0:
		return nil, fmt.Errorf("%s is empty", fileName(path))
	case mediaType != "application/pdf" && utf8.Valid(data) && !strings.Contains(string(data), "\x00"):
		mediaType = "text/plain"
	case mediaType != "application/pdf" && !strings.HasPrefix(mediaType, "image/"):
		return nil, fmt.Errorf("%s is not an image, a PDF or UTF-8 text", fileName(path))
	}
	return &runnelv1.Attachment{MediaType: mediaType, Name: filepath.Base(path), Data: data}, nil
}
