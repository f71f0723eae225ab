package web

import (
	"context"
	"errors"
	"io"
	"mime"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"

	"github.com/runnel-dev/runnel/api"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// maxParts is more than any form that could be accepted has.
const maxParts = 64

// form is a request to start a run, as `curl -F` or `curl -d` sends it.
type form struct {
	run                *runnelv1.CreateRunRequest
	stream, background bool
	given              map[string]bool
}

func (s *Server) addForm() error {
	streamRun, err := findMethod(runnelv1.RunService_StreamRun_FullMethodName)
	if err != nil {
		return err
	}
	runs := runnelv1.NewRunServiceClient(s.bridge.conn)
	return s.route("POST /agents/{agent}/runs", func(ctx context.Context, x exchange) error {
		f, err := readForm(x)
		if err != nil {
			return err
		}
		if f.stream {
			return streamRun.stream(ctx, x, f.run)
		}
		run, err := runs.CreateRun(ctx, f.run)
		if err != nil {
			return err
		}
		// It is sent with a later error too, since the run goes on.
		x.w.Header().Set("Location", "/v1/runs/"+url.PathEscape(run.GetId()))
		if f.background {
			return x.reply(http.StatusAccepted, run)
		}
		run, err = runs.WaitRun(ctx, &runnelv1.WaitRunRequest{RunId: run.GetId()})
		if err != nil {
			return err
		}
		return x.reply(http.StatusOK, run)
	})
}

func readForm(x exchange) (*form, error) {
	f := &form{run: &runnelv1.CreateRunRequest{Agent: x.path["agent"]}, given: map[string]bool{}}
	err := checkUTF8("agent", f.run.GetAgent())
	x.r.Body = http.MaxBytesReader(x.w, x.r.Body, maxBody)
	switch mediaType, _, _ := mime.ParseMediaType(x.r.Header.Get("Content-Type")); {
	case err != nil:
	case x.r.URL.RawQuery != "":
		err = invalid("query", "the form's fields belong in the body")
	case mediaType == "multipart/form-data":
		err = f.readParts(x.r)
	case mediaType == "application/x-www-form-urlencoded":
		err = f.readEncoded(x.r)
	default:
		err = refuse(codes.InvalidArgument, "INVALID_FIELD", "the body must be a form; for JSON, use POST /v1/runs").
			as(http.StatusUnsupportedMediaType)
	}
	if err == nil && strings.TrimSpace(f.run.GetInput()) == "" && len(f.run.GetAttachments()) == 0 {
		err = invalid("message", "is required")
	}
	if !f.given["stream"] {
		f.stream = !f.background
	}
	return f, err
}

func (f *form) readEncoded(r *http.Request) error {
	if err := r.ParseForm(); err != nil {
		return badBody(err)
	}
	for name, values := range r.PostForm {
		for _, value := range values {
			if err := f.set(name, r.Header.Get("Content-Type"), []byte(value)); err != nil {
				return err
			}
		}
	}
	return nil
}

// readParts keeps files in memory and in order, where ParseMultipartForm would use the disk.
func (f *form) readParts(r *http.Request) error {
	parts, err := r.MultipartReader()
	if err != nil {
		return badBody(err)
	}
	for range maxParts {
		part, err := parts.NextPart()
		if err == io.EOF { //nolint:errorlint // a wrapped EOF means that the form was cut short
			return nil
		} else if err != nil {
			return badBody(err)
		}
		data, err := io.ReadAll(part)
		if err != nil {
			return badBody(err)
		}
		if part.FormName() == "files" && part.FileName() != "" {
			err = f.attach(part.FileName(), part.Header.Get("Content-Type"), data)
		} else {
			err = f.set(part.FormName(), part.Header.Get("Content-Type"), data)
		}
		if err != nil {
			return err
		}
	}
	return badBody(errors.New("has too many parts"))
}

func (f *form) attach(name, mediaType string, data []byte) error {
	if mediaType == "" || mediaType == "application/octet-stream" { // what curl says of most extensions
		mediaType = api.DetectMediaType(data)
	}
	f.run.Attachments = append(f.run.Attachments, &runnelv1.Attachment{Name: name, MediaType: mediaType, Data: data})
	return checkUTF8("files", name+" "+mediaType)
}

// set takes a text field. Its content type is that of its part, or else of the whole body.
func (f *form) set(name, contentType string, data []byte) error {
	if f.given[name] {
		return invalid(name, "is given twice")
	}
	f.given[name] = true
	_, parameters, _ := mime.ParseMediaType(contentType) // a malformed one declares nothing, so UTF-8 is required
	text, unreadable := api.DecodeText(data, parameters["charset"])
	value := string(text)
	var notBool error
	switch name {
	case "message":
		f.run.Input = value
	case "session_id":
		f.run.SessionId = value
	case "user_id":
		f.run.User = value
	case "request_id":
		f.run.RequestId = value
	case "stream":
		f.stream, notBool = strconv.ParseBool(value)
	case "background":
		f.background, notBool = strconv.ParseBool(value)
	case "files":
		return invalid(name, "must be a file, as in: curl -F files=@report.pdf")
	default:
		return invalid(name,
			"is not a field of the form, which has message, session_id, user_id, request_id, stream, "+
				"background and files")
	}
	if unreadable != nil {
		return invalid(name, "cannot be read as text: %v; send UTF-8, or name the charset in the Content-Type",
			unreadable)
	}
	if notBool != nil {
		return invalid(name, "must be true or false")
	}
	return nil
}
