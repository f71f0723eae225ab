package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/runnel-dev/runnel/internal/batchfile"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// flagHints follow the mistakes in a batch's file that a flag may mend.
var flagHints = map[batchfile.Setting]string{
	batchfile.SettingTemplate: `as in --template "… {{column}} …"`,
	batchfile.SettingSheet:    "see --sheet",
	batchfile.SettingEncoding: "as in --encoding windows-1252",
	batchfile.SettingFolder:   "see --attach-dir",
}

// withFlagHints puts the mistakes in a batch's file or options in the command line's words.
func withFlagHints(err error) error {
	if mistake, ok := errors.AsType[*batchfile.Mistake](err); ok {
		return errors.New(mistake.Text(flagHints))
	}
	mistakes, ok := errors.AsType[*batchfile.Mistakes](err)
	if !ok {
		return err
	}
	text := mistakes.Text(flagHints)
	if mistakes.Skippable {
		text += "\nTo report such rows as failed and run the rest, add --skip-invalid."
	}
	return errors.New(text)
}

// checkBatchFile checks a file, and tells the user how it was read.
func (inv *invocation) checkBatchFile(
	ctx context.Context, file *os.File, options batchfile.Options,
) (*batchfile.Input, error) {
	input, err := batchfile.Check(ctx, file, options)
	if err != nil && ctx.Err() != nil {
		return nil, ctx.Err()
	}
	if err != nil {
		return nil, exitWith(exitBadFile, withFlagHints(err))
	}
	for _, notice := range input.Notices {
		inv.notice("%s: %s.", options.Name, notice)
	}
	if count := input.Invalid.Count(); count > 0 {
		inv.notice("%s", input.Invalid.Text(flagHints))
		inv.notice("%d of %d rows will be reported as failed, without running.", count, input.Count)
	}
	return input, nil
}

// printPrompt prints, for --dry-run, the parts of an item that the agent would get. A file is shown without its data.
func (inv *invocation) printPrompt(item *runnelv1.BatchItem) error {
	type file struct {
		Name      string `json:"name"`
		MediaType string `json:"media_type"`
		Size      int    `json:"size"`
	}
	var files []file
	for _, attachment := range item.GetAttachments() {
		files = append(files, file{attachment.GetName(), attachment.GetMediaType(), len(attachment.GetData())})
	}
	return inv.printJSON(struct {
		CustomID    string            `json:"custom_id"`
		Input       string            `json:"input,omitempty"`
		Variables   map[string]string `json:"variables,omitempty"`
		Attachments []file            `json:"attachments,omitempty"`
		Error       string            `json:"error,omitempty"`
	}{item.GetCustomId(), item.GetInput(), item.GetVariables(), files, item.GetError()})
}

// openAttachmentFolder opens the named folder, or else that of the input. Standard input and the shell's pipes, such
// as /dev/fd/63, have no folder of their own, so theirs is the working directory.
func openAttachmentFolder(named, inputPath string) (*os.Root, error) {
	inputFolder := filepath.Dir(inputPath)
	isStream := inputFolder == "/dev" || inputFolder == "/dev/fd" || strings.HasPrefix(inputFolder, "/proc/")
	if named == "" && !isStream {
		named = inputFolder
	}
	folder, err := filepath.Abs(named) // so that a row's absolute path can be compared with it
	if err != nil {
		return nil, err
	}
	return os.OpenRoot(folder)
}

// openRereadable opens a file so that it can be read twice. Standard input or a pipe is copied to a temporary file.
func (inv *invocation) openRereadable(ctx context.Context, path string) (*os.File, error) {
	if path == "-" {
		return copyToTempFile(ctx, inv.process.Stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	info, err := file.Stat()
	if err == nil && info.Mode().IsRegular() {
		return file, nil
	}
	defer file.Close()
	if err == nil && info.IsDir() {
		return nil, fmt.Errorf("read %s: is a directory; to send its files, list them and use --attach-column", path)
	}
	return copyToTempFile(ctx, file)
}

// copyToTempFile returns a copy of source that is ready to be read from its start.
func copyToTempFile(ctx context.Context, source io.Reader) (*os.File, error) {
	file, err := batchfile.TempFile()
	if err != nil {
		return nil, err
	}
	_, err = interruptible(ctx, func() (int64, error) { return io.Copy(file, source) })
	if err == nil {
		_, err = file.Seek(0, io.SeekStart)
	}
	if err != nil {
		_ = file.Close() // the first error says more
		return nil, err
	}
	return file, nil
}
