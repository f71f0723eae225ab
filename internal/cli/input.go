package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"
	"unicode/utf8"

	"golang.org/x/term"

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
	data, err := readStart(ctx, path, limit+1)
	if err == nil && len(data) > limit {
		return nil, overLimit(path, limit)
	}
	return data, err
}

func overLimit(path string, limit int) error {
	return fmt.Errorf("%s is over the limit of %d MiB", fileName(path), limit>>20)
}

// readStart reads at most size bytes.
func readStart(ctx context.Context, path string, size int) ([]byte, error) {
	var data []byte
	done := make(chan error, 1)
	go func() { // even opening can block, on a named pipe
		var err error
		file := os.Stdin
		if path != "-" {
			file, err = os.Open(path)
			if err != nil {
				done <- err
				return
			}
			defer file.Close()
		}
		data, err = io.ReadAll(io.LimitReader(file, int64(size)))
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

// readText reads UTF-8, or the UTF-16 that a byte-order mark announces. The limit is on the UTF-8.
func readText(ctx context.Context, path string) (string, error) {
	const longest = 2*agent.MaxText + 2 // the longest text, as UTF-16 with its mark
	data, err := readStart(ctx, path, longest+1)
	if err != nil {
		return "", err
	}
	if len(data) > longest {
		return "", overLimit(path, agent.MaxText)
	}
	text, err := api.DecodeText(data, "")
	if err != nil {
		return "", usagef("%s is %w: %v", fileName(path), errNotText, err)
	}
	if len(text) > agent.MaxText {
		return "", overLimit(path, agent.MaxText)
	}
	return string(text), nil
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
		hint := time.AfterFunc(3*time.Second, func() {
			notice("Waiting for standard input to end; add </dev/null if there is none.")
		})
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
	const unusable = "%s is not an image, a PDF or UTF-8 text"
	mediaType := api.DetectMediaType(data)
	if agent.IsTextType(mediaType) {
		mediaType = "text/plain"
		data, err = api.DecodeText(data, "")
		if err != nil {
			return nil, fmt.Errorf(unusable+": %w; if it is text, save it as UTF-8", fileName(path), err)
		}
	} else if mediaType != "application/pdf" && !strings.HasPrefix(mediaType, "image/") {
		return nil, fmt.Errorf(unusable, fileName(path))
	}
	if len(data) == 0 {
		return nil, fmt.Errorf("%s is empty", fileName(path))
	}
	return &runnelv1.Attachment{MediaType: mediaType, Name: filepath.Base(path), Data: data}, nil
}
