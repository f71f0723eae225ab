package web_test

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"mime/multipart"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"github.com/xuri/excelize/v2"

	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
)

const (
	postBatch     = "POST /agents/support-agent/batches"
	multipartType = "multipart/form-data; boundary=boundary"
)

func repeatInput(_ context.Context, c modeltest.Conversation) modeltest.Reply {
	return modeltest.Say("Re: " + c.Input())
}

// batchForm returns a form with a file, unless its name is empty, and then fields that are given as name=value.
func batchForm(t testing.TB, name, content string, fields ...string) string {
	var body strings.Builder
	form := multipart.NewWriter(&body)
	require.NoError(t, form.SetBoundary("boundary"))
	if name != "" {
		file, err := form.CreateFormFile("file", name)
		require.NoError(t, err)
		_, err = io.WriteString(file, content)
		require.NoError(t, err)
	}
	for _, field := range fields {
		name, value, _ := strings.Cut(field, "=")
		require.NoError(t, form.WriteField(name, value))
	}
	require.NoError(t, form.Close())
	return body.String()
}

// shopWorkbook returns a workbook with two sheets of different columns.
func shopWorkbook(t testing.TB) string {
	book := excelize.NewFile()
	defer book.Close()
	require.NoError(t, book.SetSheetName("Sheet1", "Orders"))
	_, err := book.NewSheet("Returns")
	require.NoError(t, err)
	require.NoError(t, book.SetSheetRow("Orders", "A1", &[]any{"order", "total"}))
	require.NoError(t, book.SetSheetRow("Orders", "A2", &[]any{"O-1", 12.5}))
	require.NoError(t, book.SetSheetRow("Returns", "A1", &[]any{"item", "reason"}))
	require.NoError(t, book.SetSheetRow("Returns", "A2", &[]any{"Lamp", "=broken"}))
	data, err := book.WriteToBuffer()
	require.NoError(t, err)
	return data.String()
}

func (s *service) submit(t testing.TB, status int, form string) gjson.Result {
	t.Helper()
	return s.call(t, status, postBatch, form, "Content-Type", multipartType)
}

// download waits for a batch to end, and returns the response with its results.
func (s *service) download(t testing.TB, batch gjson.Result, query string) *http.Response {
	t.Helper()
	path := "GET /v1/batches/" + batch.Get("id").Str
	s.events(t, path+":watch", "")
	response := s.open(t, path+":download"+query, "")
	require.Equal(t, http.StatusOK, response.StatusCode)
	return response
}

func readAll(t testing.TB, response *http.Response) string {
	t.Helper()
	data, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return string(data)
}

func TestBatchFormStartsNothing(t *testing.T) {
	t.Parallel()
	s := start(t, repeatInput, "")
	const rows = "custom_id,name,city\na,Ann,Oslo\nb,Bo\nc,Cy,Rome\n"

	t.Run("a preview offers what to choose from", func(t *testing.T) {
		for _, c := range []struct {
			name, content, field string
			want                 string
		}{
			{"a.csv", rows, "template=", `[false,["name","city"],"template"]`},
			{"a.csv", rows, "template={{nome}}", `[false,["name","city"],""]`},
			{"a.jsonl", `{"a":1}` + "\n" + `{"b":2}`, "template=", `[false,["a","b"],"template"]`},
			{"a.csv", "input\nK\xf6ln\n", "template=", `[false,["input"],"encoding"]`},
			{"a.csv", "input\nK\xf6ln\n", "encoding=windows-1252", `[true,["input"],"Köln"]`},
			{"a.xlsx", shopWorkbook(t), "template=", `[false,["Orders","Returns"],"sheet"]`},
			{"a.xlsx", shopWorkbook(t), "sheet=Returns", `[false,["Orders","Returns"],["item","reason"],"template"]`},
			{"a.xlsx", shopWorkbook(t), "template={{total}}", `[true,["Orders","Returns"],["order","total"],"12.5"]`},
		} {
			preview := s.submit(t, 200, batchForm(t, c.name, c.content, c.field, "dry_run=true"))
			offered := preview.Get("[ready,sheets,columns,mistakes.0.field,prompts.0.input]")
			require.JSONEq(t, c.want, offered.Raw, c.field)
		}
	})

	t.Run("a preview counts rows and lists mistakes", func(t *testing.T) {
		form := batchForm(t, "a.csv", rows, "template={{name}}\n{{city}}", "skip_invalid=true", "dry_run=true")
		preview := s.submit(t, 200, form)
		require.JSONEq(t, `[3,1,[3],["a","c"],["Ann\nOslo","Cy\nRome"]]`,
			preview.Get("[row_count,mistake_count,mistakes.#.line,prompts.#.custom_id,prompts.#.input]").Raw)
	})

	t.Run("columns can be variables", func(t *testing.T) {
		digest := func(fields ...string) string {
			form := batchForm(t, "a.csv", "input,a,b\nhi,1,2\n", append(fields, "dry_run=true")...)
			preview := s.submit(t, 200, form)
			require.True(t, preview.Get("ready").Bool())
			return preview.Get("digest").Str
		}
		require.NotEqual(t, digest("var_column=b"), digest("var_column=a", "var_column=b"))
	})

	t.Run("mistakes name their line and the form's fields", func(t *testing.T) {
		refusal := s.submit(t, 400, batchForm(t, "a.csv", rows, "template={{name}}")).Get("error")
		require.Equal(t, "INVALID_FILE", refusal.Get("reason").Str)
		require.Regexp(t, `(?s)^a.csv: line 3: .*skip_invalid=true`, refusal.Get("message").Str)
	})

	t.Run("bad fields are refused", func(t *testing.T) {
		for _, field := range []string{
			"budget_usd=0,50", "budget_usd=0", "budget_usd=NaN", "budget_tokens=-1", "limit=0", "limit=few",
			"skip_invalid=maybe", "encoding=klingon", "template=the same for all", "sheet=\xff", "file=again",
			"attach_column=input", "template=" + strings.Repeat("x", 1<<20+1),
		} {
			name, _, _ := strings.Cut(field, "=")
			require.Equal(t, name, s.submit(t, 400, batchForm(t, "a.csv", "input\nhi\n", field)).Get("error.field").Str)
		}
		require.Equal(t, "file", s.submit(t, 400, batchForm(t, "", "", "limit=1")).Get("error.field").Str)
		require.Equal(t, "file", s.submit(t, 400, batchForm(t, "", "", "file=/etc/hostname")).Get("error.field").Str)
		whole := batchForm(t, "a.csv", "input\none\ntwo\n")
		s.submit(t, 400, whole[:strings.Index(whole, "two")])
		s.call(t, 415, postBatch, "{}", "Content-Type", "application/json")
		s.call(t, 404, "POST /agents/nobody/batches", whole, "Content-Type", multipartType)
	})

	t.Run("a file over the limit is refused", func(t *testing.T) {
		require.Equal(t, http.StatusRequestEntityTooLarge, s.statusWithoutBody(t, 70<<20, ""))
		refusal := s.submit(t, 413, batchForm(t, "a.csv", strings.Repeat("x", 64<<20+1)))
		require.Contains(t, refusal.Get("error.message").Str, "64 MiB")
	})

	require.Empty(t, s.call(t, 200, "GET /v1/batches", "").Get("batches").Array())
}

// statusWithoutBody announces a batch form of some length, and returns the answer that comes before any of it.
func (s *service) statusWithoutBody(t *testing.T, length int, key string) int {
	conn, err := net.Dial("tcp", s.HTTPAddr)
	require.NoError(t, err)
	defer conn.Close()
	_, err = fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: %d\r\n"+
		"Content-Type: %s\r\nAuthorization: Bearer %s\r\n\r\n", postBatch, length, multipartType, cmp.Or(key, "none"))
	require.NoError(t, err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	return response.StatusCode
}

func TestBatchFormChecksTheKeyBeforeTheBody(t *testing.T) {
	t.Parallel()
	key, yaml := withKey("read")
	s := start(t, repeatInput, yaml)
	require.Equal(t, http.StatusUnauthorized, s.statusWithoutBody(t, 1000, "wrong"))
	require.Equal(t, http.StatusForbidden, s.statusWithoutBody(t, 1000, key))
}

func TestBatchFilesGoInAndOut(t *testing.T) {
	t.Parallel()
	s := start(t, repeatInput, "")

	t.Run("the form's settings are stored", func(t *testing.T) {
		batch := s.submit(t, 200, batchForm(t, "a.csv", "input\none\ntwo\nthree\n",
			"limit=2", "budget_usd=0.50", "budget_tokens=9000", "wait_for_approval=true", "user_id=ann"))
		require.JSONEq(t, `["2",{"tokens":"9000","cost_usd":0.5},"ASK_POLICY_WAIT","ann"]`,
			batch.Get("spec.[item_count,budget,run.on_ask,run.user]").Raw)
		lines := gjson.Get(readAll(t, s.download(t, batch, "")), "..#.output")
		require.JSONEq(t, `["Re: one","Re: two"]`, lines.Raw)
	})

	t.Run("notices come in a header", func(t *testing.T) {
		form := batchForm(t, "a.xlsx", shopWorkbook(t), "template={{item}}")
		response := s.open(t, postBatch, form, "Content-Type", multipartType)
		require.Contains(t, response.Header.Get("Runnel-Notice"), "Orders")

		long := s.submit(t, 200, batchForm(t, "a.csv", "input,text\nhi,"+strings.Repeat("x", 40_000)+"\n"))
		require.NotEmpty(t, s.download(t, long, "?format=xlsx").Header.Get("Runnel-Notice"))
	})

	t.Run("one request ID makes one batch", func(t *testing.T) {
		form := batchForm(t, "a.csv", "input\n"+strings.Repeat("again\n", 3), "request_id=once")
		var ids [6]string // more than a tenant may have in progress
		var group sync.WaitGroup
		for i := range ids {
			group.Go(func() { ids[i] = s.submit(t, 200, form).Get("id").Str })
		}
		group.Wait()
		batch := s.submit(t, 200, form)
		for _, id := range ids {
			require.Equal(t, batch.Get("id").Str, id)
		}
		s.submit(t, 409, batchForm(t, "a.csv", "input\nother\n", "request_id=once"))
	})

	t.Run("results come in each format", func(t *testing.T) {
		batch := s.submit(t, 200, batchForm(t, "a.xlsx", shopWorkbook(t), "template={{item}}"))
		response := s.download(t, batch, "?format=csv")
		require.Equal(t, "attachment; filename="+batch.Get("id").Str+".csv", response.Header.Get("Content-Disposition"))
		require.Regexp(t, `^custom_id,item,reason,state,.*\n1,Lamp,'=broken,succeeded,Re: Lamp,`, readAll(t, response))

		book, err := excelize.OpenReader(s.download(t, batch, "?format=xlsx").Body)
		require.NoError(t, err)
		defer book.Close()
		rows, err := book.GetRows("Results")
		require.NoError(t, err)
		require.Equal(t, []string{"1", "Lamp", "=broken", "succeeded", "Re: Lamp"}, rows[1][:5])

		path := "GET /v1/batches/" + batch.Get("id").Str + ":download"
		s.call(t, 400, path+"?format=pdf", "")
		s.call(t, 400, path+"?fromat=csv", "")
		s.call(t, 404, "GET /v1/batches/none:download", "")
	})

	t.Run("a download that fails halfway has no proper end", func(t *testing.T) {
		// These are far more bytes than a connection buffers, so the server still has rows to read at the deletion.
		row := fmt.Sprintf("{\"input\":\"hi\",\"filler\":%q}\n", bytes.Repeat([]byte("x"), 1_000_000))
		batch := s.submit(t, 200, batchForm(t, "a.jsonl", strings.Repeat(row, 16)))
		response := s.download(t, batch, "?format=jsonl")
		s.call(t, 200, "DELETE /v1/batches/"+batch.Get("id").Str, "")
		_, err := io.Copy(io.Discard, response.Body)
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	})
}
