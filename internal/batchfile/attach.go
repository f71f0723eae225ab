package batchfile

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"github.com/runnel-dev/runnel/internal/base/content"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// attach adds the files that a row names to its item. Of several columns for them, all but one may be blank.
func (in *Input) attach(item *runnelv1.BatchItem, r row, number int64) error {
	if r.isBlankUnder(in.opts.AttachColumns) {
		return mistakef(r.line, "there is nothing under %s, so the row has no file",
			strings.Join(in.opts.AttachColumns, " or "))
	}
	for _, column := range in.opts.AttachColumns {
		typed := strings.TrimSpace(r.text(column))
		if typed == "" {
			continue
		}
		file, err := findFile(in.opts.Folder, typed)
		// The files of rows beyond the limit are only looked for, so that a trial of a few rows does not read them all.
		if err == nil && in.isInUse(number) {
			var attachment *runnelv1.Attachment
			attachment, err = file.read(in.opts.Encoding)
			item.Attachments = append(item.Attachments, attachment)
		}
		if err != nil {
			return mistakef(r.line, "%v", err).about(asMistake(err).Setting)
		}
	}
	return nil
}

// attachedFile is a regular file that a row names.
type attachedFile struct {
	folder *os.Root
	path   string // within the folder
	title  string // what messages call it
	size   int64
}

var driveLetter = regexp.MustCompile(`^[A-Za-z]:/`)

// findFile looks a path up as people write it: with either kind of slash, and perhaps in full.
func findFile(folder *os.Root, typed string) (attachedFile, error) {
	f := attachedFile{
		folder: folder,
		path:   strings.ReplaceAll(typed, `\`, "/"),
		title:  fmt.Sprintf("the file %.200q", typed),
	}
	if filepath.IsAbs(f.path) {
		if within, err := filepath.Rel(folder.Name(), f.path); err == nil {
			f.path = within
		}
	}
	// This only chooses the message. It is the folder that keeps paths inside, also those with symbolic links.
	if !filepath.IsLocal(f.path) || driveLetter.MatchString(f.path) {
		return f, &Mistake{Message: f.title + " is outside the folder for attachments", Setting: SettingFolder}
	}
	info, err := folder.Stat(f.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return f, &Mistake{Message: f.title + " is not in the folder for attachments", Setting: SettingFolder}
	case err != nil:
		return f, f.unreadable(err)
	case info.IsDir():
		return f, fmt.Errorf("%s is a folder", f.title)
	case !info.Mode().IsRegular():
		return f, fmt.Errorf("%s is a pipe, a socket or a device", f.title)
	case info.Size() == 0:
		return f, fmt.Errorf("%s is empty", f.title)
	case info.Size() > maxItemSize:
		return f, fmt.Errorf("%s is %d bytes, over the limit of 16 MiB", f.title, info.Size())
	case !isName(filepath.Base(f.path)):
		return f, fmt.Errorf("%s needs a name of at most %d bytes, without control characters", f.title, maxID)
	}
	f.size = info.Size()
	return f, nil
}

// unreadable words an error of the file system without the path that it has, which need not be the one typed.
func (f attachedFile) unreadable(err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	if link, linkErr := f.folder.Readlink(f.path); linkErr == nil {
		return fmt.Errorf("%s is a link to %.200q: %w; a link must be relative, and stay inside the folder for "+
			"attachments", f.title, link, err)
	}
	return fmt.Errorf("%s cannot be read: %w", f.title, err)
}

// decode returns a text file as UTF-8. A folder's files come from many places, so the named encoding applies only to
// those that are not Unicode.
func (f attachedFile) decode(data []byte, encoding string) ([]byte, error) {
	text, err := content.DecodeText(data, "")
	if err != nil && encoding != "" {
		text, err = content.DecodeText(data, encoding)
	}
	if err != nil {
		message := fmt.Sprintf("%s is not an image, a PDF or %s text: %v; if it is text, save it as UTF-8 or name "+
			"its encoding", f.title, cmp.Or(encoding, "UTF-8"), err)
		return nil, &Mistake{Message: message, Setting: SettingEncoding}
	}
	return text, nil
}

func (f attachedFile) read(encoding string) (*runnelv1.Attachment, error) {
	// Without O_NONBLOCK, this would hang if a pipe had taken the file's place.
	file, err := f.folder.OpenFile(f.path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, f.unreadable(err)
	}
	defer file.Close()
	data := make([]byte, f.size)
	if _, err := io.ReadFull(io.NewSectionReader(file, 0, f.size), data); err != nil {
		return nil, f.unreadable(err)
	}
	if content.IsText(content.DetectMediaType(data)) {
		data, err = f.decode(data, encoding)
		if err != nil {
			return nil, err
		}
	}
	mediaType, data, err := content.Attachable(f.title, data)
	if err != nil {
		return nil, err
	}
	return &runnelv1.Attachment{MediaType: mediaType, Name: filepath.Base(f.path), Data: data}, nil
}
