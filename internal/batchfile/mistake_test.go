package batchfile_test

import (
	"bytes"
	"io/fs"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/xuri/excelize/v2"

	"github.com/runnel-dev/runnel/internal/batchfile"
)

func TestADiskFaultIsNoMistakeOfTheFile(t *testing.T) {
	book := excelize.NewFile()
	defer book.Close()
	require.NoError(t, book.SetSheetCol("Sheet1", "A1", &[]any{"input", "hi"}))
	data, err := book.WriteToBuffer()
	require.NoError(t, err)

	t.Setenv("TMPDIR", filepath.Join(t.TempDir(), "missing"))
	_, err = batchfile.Check(t.Context(), bytes.NewReader(data.Bytes()), batchfile.Options{Name: "a.xlsx"})
	require.ErrorAs(t, err, new(*fs.PathError))
	require.NotErrorAs(t, err, new(*batchfile.Mistakes))
}
