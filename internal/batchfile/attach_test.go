package batchfile_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/batchfile"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

const pdf = "%PDF-1.4 one"

// attaching returns options whose folder has these files. Beside the folder is secret.txt.
func attaching(t *testing.T, files map[string]string) batchfile.Options {
	t.Helper()
	parent := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(parent, "secret.txt"), []byte("secret"), 0o600))
	require.NoError(t, os.MkdirAll(filepath.Join(parent, "files", "scans"), 0o700))
	folder, err := os.OpenRoot(filepath.Join(parent, "files"))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, folder.Close()) })
	for name, data := range files {
		require.NoError(t, folder.WriteFile(name, []byte(data), 0o600))
	}
	return batchfile.Options{Template: template(t, "Extract."), AttachColumns: []string{"file"}, Folder: folder}
}

func TestPathsAreTakenAsPeopleWriteThem(t *testing.T) {
	t.Parallel()
	opts := attaching(t, map[string]string{"scans/a.pdf": pdf, "note.txt": "\ufeffhello"})
	paths := []string{"scans/a.pdf", `.\scans\a.pdf`, "scans/../scans/a.pdf", opts.Folder.Name() + "/scans/a.pdf"}
	all, _ := items(t, "file\n"+strings.Join(paths, "\n"), opts)
	require.Len(t, all, len(paths))
	for _, item := range all {
		require.Equal(t, "Extract.", item.GetInput())
		file := item.GetAttachments()[0]
		require.Equal(t, []string{"a.pdf", "application/pdf", pdf},
			[]string{file.GetName(), file.GetMediaType(), string(file.GetData())})
	}

	opts.Template = nil
	opts.AttachColumns = []string{"front", "back"}
	all, _ = items(t, "front,back\nscans/a.pdf,note.txt\n,note.txt\n", opts)
	require.Len(t, all[0].GetAttachments(), 2)
	require.Equal(t, "hello", string(all[1].GetAttachments()[0].GetData()))
}

func TestAFileThatCannotBeSentIsAMistakeOfItsRow(t *testing.T) {
	t.Parallel()
	opts := attaching(t, map[string]string{
		"empty.pdf": "", "big.pdf": pdf, "a.zip": "PK\x03\x04\x00", "a.bmp": "BM\x00",
	})
	folder := opts.Folder.Name()
	require.NoError(t, os.Truncate(filepath.Join(folder, "big.pdf"), 17<<20))
	require.NoError(t, os.Symlink("../secret.txt", filepath.Join(folder, "link.txt")))
	require.NoError(t, os.Symlink("..", filepath.Join(folder, "up")))
	require.NoError(t, syscall.Mkfifo(filepath.Join(folder, "pipe"), 0o600))
	for path, want := range map[string]string{
		"../secret.txt": "is outside the folder",
		`..\secret.txt`: "is outside the folder",
		`C:\a.pdf`:      "is outside the folder",
		"link.txt":      "is a link to",
		"up/secret.txt": "escapes",
		"missing.pdf":   "is not in the folder",
		"scans":         "is a folder",
		"pipe":          "is a pipe",
		"empty.pdf":     "is empty",
		"big.pdf":       "over the limit of 16 MiB",
		"a.zip":         "is not an image, a PDF or UTF-8 text",
		"a.bmp":         "must be PNG",
		"":              "the row has no file",

		filepath.Join(folder, "..", "secret.txt"): "is outside the folder",
	} {
		mistakes := refusal(t, "n,file\n1,"+path+"\n", opts)
		require.ErrorContains(t, mistakes, want)
		require.Equal(t, 2, mistakes.Listed[0].Line)
	}
}

func TestAChangedAttachmentNeverCompletesAnUpload(t *testing.T) {
	t.Parallel()
	opts := attaching(t, map[string]string{"a.pdf": pdf + strings.Repeat(" ", 300<<10), "b.pdf": pdf})
	const rows = "file\na.pdf\na.pdf\nb.pdf\n"
	_, before := items(t, rows, opts)
	upload := func() (sizes []int, err error) {
		for message, err := range before.Messages(t.Context(), new(runnelv1.BatchSpec)) {
			if err != nil {
				return sizes, err
			}
			sizes = append(sizes, len(message.GetItems()))
		}
		return sizes, nil
	}
	sizes, err := upload()
	require.NoError(t, err)
	require.Equal(t, []int{0, 1, 2}, sizes)

	require.NoError(t, opts.Folder.WriteFile("b.pdf", []byte("%PDF-1.4 two"), 0o600))
	sizes, err = upload()
	require.ErrorIs(t, err, batchfile.ErrChanged)
	require.Equal(t, []int{0, 1}, sizes)
	_, after := items(t, rows, opts)
	require.NotEqual(t, before.Digest, after.Digest)
}

func TestFilesAreKnownByTheirContent(t *testing.T) {
	t.Parallel()
	for data, want := range map[string]string{
		"\ufeff\r\n" + pdf + "\xe2":           "application/pdf",
		"\n" + pdf:                            "application/pdf",
		"Warning: late\n" + pdf + "\n%%EOF\n": "application/pdf",
		"A file starts with %PDF-1.4.":        "text/plain",
	} {
		all, _ := items(t, "file\na\n", attaching(t, map[string]string{"a": data}))
		require.Equal(t, want, all[0].GetAttachments()[0].GetMediaType(), "%q", data)
		require.Equal(t, data, string(all[0].GetAttachments()[0].GetData()))
	}
}

func TestTheEncodingReachesTextFilesThatAreNotUnicode(t *testing.T) {
	t.Parallel()
	opts := attaching(t, map[string]string{"old.txt": "K\xf6ln", "new.txt": "Köln", "data.bin": "\x01\x00\xf6"})
	const rows = "file\nold.txt\nnew.txt\n"
	require.Equal(t, batchfile.SettingEncoding, refusal(t, rows, opts).Listed[0].Setting)
	opts.Encoding = "windows-1252"
	all, _ := items(t, rows, opts)
	for _, item := range all {
		require.Equal(t, "Köln", string(item.GetAttachments()[0].GetData()))
	}
	require.ErrorContains(t, refusal(t, "file\ndata.bin\n", opts), "it is binary")
}
