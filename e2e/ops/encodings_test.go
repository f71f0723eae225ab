package ops

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"net/textproto"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/grpc/codes"

	"github.com/runnel-dev/runnel/internal/app"
	"github.com/runnel-dev/runnel/internal/testkit/apptest"
	"github.com/runnel-dev/runnel/internal/testkit/e2etest"
	"github.com/runnel-dev/runnel/internal/testkit/modeltest"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// The letter begins with "BM", as a bitmap file does, so guessing its type from its first bytes would go wrong.
const (
	letter       = "BMW,Köln\n„Grüße“ 5 €"
	letterIn1252 = "BMW,K\xf6ln\n\x84Gr\xfc\xdfe\x93 5 \x80"
	utf8Mark     = "\xef\xbb\xbf"
)

func inUTF16(order unicode.Endianness, mark unicode.BOMPolicy, text string) string {
	encoded, _ := unicode.UTF16(order, mark).NewEncoder().String(text) // The tests' texts always encode.
	return encoded
}

// asNotepad returns what Windows calls a Unicode file.
func asNotepad(text string) string { return inUTF16(unicode.LittleEndian, unicode.UseBOM, text) }

// post returns the JSON of a reply, or its error.
func post(t *testing.T, url, contentType string, body io.Reader) (gjson.Result, error) {
	response, err := http.Post(url, contentType, body)
	require.NoError(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	if response.StatusCode != http.StatusOK {
		require.Equal(t, http.StatusBadRequest, response.StatusCode, "%s", data)
		return gjson.Result{}, errors.New(gjson.GetBytes(data, "error.message").Str)
	}
	return gjson.ParseBytes(data), nil
}

// postPart sends a form with one part, and returns the run's output.
func postPart(t *testing.T, address, disposition, contentType, data string) (string, error) {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	part, err := form.CreatePart(textproto.MIMEHeader{
		"Content-Disposition": {"form-data; " + disposition},
		"Content-Type":        {contentType},
	})
	require.NoError(t, err)
	_, err = io.WriteString(part, data)
	require.NoError(t, errors.Join(err, form.WriteField("stream", "false"), form.Close()))
	run, err := post(t, "http://"+address+"/agents/a/runs", form.FormDataContentType(), &body)
	return run.Get("output").Str, err
}

func TestATextFileIsTheSameByEveryWayIn(t *testing.T) {
	t.Parallel()
	project := e2etest.New(t, provider(t, obey)+"agents: {a: {model: test/m}}")
	server := project.Serve("--redis", "memory")
	c := server.Dial()

	// Each of these ways to attach a file returns what the model was given.
	declaring := map[string]func(mediaType, data string) (string, error){
		"gRPC": func(mediaType, data string) (string, error) {
			file := &runnelv1.Attachment{Name: "mail.txt", MediaType: mediaType, Data: []byte(data)}
			run, err := c.CreateRun(t.Context(), &request{Agent: "a", Attachments: []*runnelv1.Attachment{file}})
			if err != nil {
				return "", err
			}
			return c.Wait(t, run.GetId()).GetOutput(), nil
		},
		"JSON": func(mediaType, data string) (string, error) {
			body := fmt.Sprintf(`{"agent": "a", "attachments": [{"name": "mail.txt", "media_type": %q, "data": %q}]}`,
				mediaType, base64.StdEncoding.EncodeToString([]byte(data)))
			run, err := post(t, "http://"+server.HTTPAddr+"/v1/runs", "application/json", strings.NewReader(body))
			if err != nil {
				return "", err
			}
			return c.Wait(t, run.Get("id").Str).GetOutput(), nil
		},
		"form": func(mediaType, data string) (string, error) {
			return postPart(t, server.HTTPAddr, "name=files; filename=mail.txt", mediaType, data)
		},
	}
	sniffing := map[string]func(data string) (string, error){
		"form without a type": func(data string) (string, error) {
			return declaring["form"]("application/octet-stream", data)
		},
		"--attach": func(data string) (string, error) {
			result := server.Run("run", "--agent", "a", "--attach", project.Write("mail.txt", data))
			if result.Code != 0 {
				return "", errors.New(result.Stderr)
			}
			return result.Stdout, nil
		},
	}

	for name, file := range map[string]struct{ charset, data, text, refusal string }{
		"UTF-8":              {data: letter, text: letter},
		"UTF-8 with a mark":  {data: utf8Mark + letter, text: letter},
		"UTF-16LE":           {data: asNotepad(letter + "🙂"), text: letter + "🙂"},
		"UTF-16BE":           {data: inUTF16(unicode.BigEndian, unicode.UseBOM, letter), text: letter},
		"its own U+FFFD":     {data: asNotepad("a\uFFFDb"), text: "a\uFFFDb"},
		"declared":           {charset: `"Windows-1252"`, data: letterIn1252, text: letter},
		"declared Shift JIS": {charset: "shift_jis", data: "\x93\xfa\x96\x7b", text: "日本"},
		"declared UTF-16BE": {
			charset: "utf-16be",
			data:    inUTF16(unicode.BigEndian, unicode.IgnoreBOM, letter),
			text:    letter,
		},
		"a mark beats a charset": {charset: "iso-8859-1", data: utf8Mark + letter, text: letter},

		"Windows-1252":  {data: letterIn1252, refusal: "line 1 has the byte 0xF6, which is not valid UTF-8"},
		"a false UTF-8": {charset: "utf-8", data: "Hello,\nK\xf6ln", refusal: "line 2 has the byte 0xF6"},
		"a false mark":  {data: utf8Mark + letterIn1252, refusal: "line 1 has the byte 0xF6"},
		"UTF-16 without a mark": {
			data:    inUTF16(unicode.LittleEndian, unicode.IgnoreBOM, "Hello"),
			refusal: "NUL bytes",
		},
		"no byte order":      {charset: "utf-16", data: "\x00H\x00i", refusal: "needs a byte-order mark"},
		"UTF-16 cut short":   {data: asNotepad("a\nb") + "c", refusal: "line 2 has bytes that are not valid"},
		"false Shift JIS":    {charset: "shift_jis", data: "a\x93", refusal: "not valid in its encoding"},
		"an unknown charset": {charset: "klingon", data: letter, refusal: `unknown charset "klingon"`},
		"only a mark":        {data: utf8Mark, refusal: "is empty"},
	} {
		check := func(way, given string, err error) {
			if file.refusal != "" {
				require.ErrorContains(t, err, file.refusal, "%s by %s", name, way)
				require.ErrorContains(t, err, "mail.txt", "%s by %s", name, way)
				return
			}
			require.NoError(t, err, "%s by %s", name, way)
			require.Equal(t, "Attached file \"mail.txt\":\n"+file.text, strings.TrimSpace(given), "%s by %s", name, way)
		}
		mediaType := "text/plain; charset=" + file.charset
		if file.charset == "" {
			mediaType = "text/plain"
			for way, send := range sniffing {
				given, err := send(file.data)
				check(way, given, err)
			}
		}
		for way, send := range declaring {
			given, err := send(mediaType, file.data)
			check(way, given, err)
		}
	}

	// As UTF-16 this prompt is over 1 MiB, and as text it is not.
	long := strings.Repeat("x", 600<<10)
	require.True(t, server.Client().Pipe(asNotepad(long), "run", "--agent", "a").OK() == long+"\n")
	server.Client().Pipe(long+long, "run", "--agent", "a").Fails(1, "over the limit of 1 MiB")
	server.Client().Pipe("H\x00i\x00", "run", "--agent", "a").Fails(2, "NUL bytes")
}

func TestTextIsDecodedBeforeAnythingElse(t *testing.T) {
	t.Parallel()
	const secret = "sk-the-operators-own-key"
	model := modeltest.Start(t, obey)
	service := apptest.Start(t, fmt.Sprintf(`
providers: {test: {type: openai-chat, base_url: %q, api_key: %s}}
agents: {a: {model: test/m}}
`, model.URL, secret), app.Options{})
	attaching := func(requestID, mediaType, data string) *request {
		return &request{
			Agent:       "a",
			RequestId:   requestID,
			Attachments: []*runnelv1.Attachment{{MediaType: mediaType, Data: []byte(data)}},
		}
	}

	requireState(t, succeeded, service.Do(t, attaching("", "text/plain", asNotepad("key="+secret))))
	require.Contains(t, string(model.Requests()[0].Body), "key=[runnel:redacted]")

	first := service.Begin(t, attaching("r", "text/plain", letter))
	require.Equal(t, first, service.Begin(t, attaching("r", "text/plain", asNotepad(letter))))
	require.Equal(t, first, service.Begin(t, attaching("r", "Text/Plain; charset=cp1252", letterIn1252)))

	_, err := service.CreateRun(t.Context(), attaching("", "text/plain; charset=cp1252", strings.Repeat("\x80", 6<<20)))
	requireRefusal(t, err, codes.InvalidArgument, "LIMIT_EXCEEDED")
	require.ErrorContains(t, err, "as UTF-8, file 1 takes the request over the limit")
}

func TestEncodingsOfFieldsAndBodies(t *testing.T) {
	t.Parallel()
	service := apptest.Start(t, provider(t, obey)+"agents: {a: {model: test/m}}", app.Options{HTTP: "127.0.0.1:0"})
	base := "http://" + service.HTTPAddr

	for data, contentType := range map[string]string{
		utf8Mark + letter: "", asNotepad(letter): "text/plain", letterIn1252: "text/plain; charset=windows-1252",
	} {
		given, err := postPart(t, service.HTTPAddr, "name=message", contentType, data)
		require.NoError(t, err)
		require.Equal(t, letter, given)
	}
	for data, cause := range map[string]string{
		letterIn1252: "line 1 has the byte 0xF6",
		"H\x00i\x00": "it holds NUL bytes",
	} {
		_, err := postPart(t, service.HTTPAddr, "name=message", "", data)
		require.ErrorContains(t, err, "message: cannot be read as text: "+cause)
	}
	encoded := strings.NewReader("stream=false&message=" + url.QueryEscape(letterIn1252))
	run, err := post(t, base+"/agents/a/runs", "application/x-www-form-urlencoded; charset=windows-1252", encoded)
	require.NoError(t, err)
	require.Equal(t, letter, run.Get("output").Str)

	for _, save := range []func(string) string{asNotepad, func(text string) string { return utf8Mark + text }} {
		run, err := post(t, base+"/v1/runs", "", strings.NewReader(save(`{"agent": "a", "input": "Köln"}`)))
		require.NoError(t, err)
		require.Equal(t, "Köln", run.Get("input").Str)
		upload := `{"spec": {"run": {"agent": "a", "user": "Jörg"}}, "items": [{"input": "a"}]}`
		batch, err := post(t, base+"/v1/batches", "", strings.NewReader(save(upload)))
		require.NoError(t, err)
		require.Equal(t, "Jörg", batch.Get("spec.run.user").Str)
	}
	_, err = post(t, base+"/v1/runs", "", strings.NewReader("{\"agent\": \"a\", \"input\": \"K\xf6ln\"}"))
	require.ErrorContains(t, err, "not valid UTF-8")
	_, err = post(t, base+"/v1/batches", "",
		strings.NewReader("{\"spec\": {\"run\": {\"agent\": \"a\"}}, \"items\": [{\"input\": \"K\xf6ln\"}]}"))
	require.ErrorContains(t, err, "invalid UTF-8")
}
