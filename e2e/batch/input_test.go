package batch_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCommandReadsFilesAsPeopleHaveThem(t *testing.T) {
	t.Parallel()
	w, sh := shell(t, echo, "")
	submit := func(file string, flags ...string) []string {
		return append([]string{"batch", "submit", file, "--agent", "plain"}, flags...)
	}

	sh.Write("job/notes/a.txt", "the first note")
	sh.Write("job/list.csv", "Notiz;file;Notiz\nK\xf6ln;missing.txt;a\n27\";notes\\a.txt;b\n")
	args := submit("job/list.csv", "--attach-column", "file", "--template", "Sum up.")
	sh.Run(args...).Fails(exitBadFile, "--encoding")
	args = append(args, "--encoding", "windows-1252")
	sh.Run(args...).Fails(exitBadFile, "--skip-invalid")
	require.Empty(t, w.model.Requests())

	result := sh.Run(append(args, "--skip-invalid")...)
	result.Fails(exitItemsFailed, "1 of 2 items failed for mistakes in their rows")
	require.Equal(t, []string{"failed", "succeeded"}, column(result.Stdout, "state"))
	require.Equal(t, []string{"Köln", `27"`}, column(result.Stdout, "Notiz"))
	require.Equal(t, []string{"a", "b"}, column(result.Stdout, "Notiz_2"))
	require.Contains(t, column(result.Stdout, "error")[0], `line 2: the file "missing.txt" is not in the folder`)
	require.Len(t, w.model.Requests(), 1)
	require.Contains(t, w.model.Requests()[0].Input(), "the first note")

	const shown = `{"custom_id":"1","attachments":[{"name":"a.txt","media_type":"text/plain","size":14}]}`
	piped := submit("-", "--attach-column", "file", "--dry-run")
	require.JSONEq(t, shown, sh.Pipe("file\njob/notes/a.txt\n", piped...).OK())
	require.JSONEq(t, shown, sh.Pipe("file\na.txt\n", append(piped, "--attach-dir", "job/notes")...).OK())

	book, err := os.ReadFile("../../internal/batchfile/testdata/workbooks/xlsxwriter.xlsx")
	require.NoError(t, err)
	sh.Pipe(string(book), submit("-", "--sheet", "Nope")...).Fails(exitBadFile, `only ["Empty" "Data"] (see --sheet)`)
	answers := sh.Pipe(string(book), submit("-", "--sheet", "Data", "--limit", "1")...).OK()
	require.Equal(t, []string{"re: 2024-03-09"}, column(answers, "output"))
}
