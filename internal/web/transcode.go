package web

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/grpc-ecosystem/grpc-gateway/v2/utilities"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/runnel-dev/runnel/api"
)

const maxBody = api.MaxRequestBytes

// Empty lists and zeros are written out, so that a client can index a reply without checking.
var toJSON = protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}

var noFilter = utilities.NewDoubleArray(nil)

func (m method) serve(ctx context.Context, x exchange) error {
	if x.r.URL.RawQuery != "" && x.hasBody() {
		return invalid("query", "this method takes its fields in the body")
	}
	if m.IsStreamingClient() {
		return m.upload(ctx, x)
	}
	request := m.request.New().Interface()
	if err := x.decode(request); err != nil {
		return err
	}
	if m.IsStreamingServer() {
		return m.stream(ctx, x, request)
	}
	reply := m.reply.New().Interface()
	if err := x.bridge.conn.Invoke(ctx, m.name, request, reply); err != nil {
		return err
	}
	return x.reply(http.StatusOK, reply)
}

func (x exchange) hasBody() bool {
	return x.r.Method == http.MethodPost || x.r.Method == http.MethodPatch
}

func (x exchange) reply(status int, reply proto.Message) error {
	data, err := toJSON.Marshal(reply)
	if err == nil {
		writeJSON(x.w, status, data)
	}
	return err
}

// decode fills a request from the body or the query, and then from the path.
func (x exchange) decode(request proto.Message) error {
	decode := x.decodeQuery
	if x.hasBody() {
		decode = x.decodeBody
	}
	if err := decode(request); err != nil {
		return err
	}
	for field, value := range x.path {
		if err := checkUTF8(field, value); err != nil {
			return err
		}
		if given := request.ProtoReflect().Get(findField(request, field)).String(); given != "" && given != value {
			return invalid(field, "differs from the one in the path")
		}
		if err := runtime.PopulateFieldFromPath(request, field, value); err != nil {
			return invalid(field, "%v", err)
		}
	}
	return nil
}

// decodeBody reads JSON whatever the Content-Type says, so that a bare `curl -d` works.
func (x exchange) decodeBody(request proto.Message) error {
	data, err := io.ReadAll(http.MaxBytesReader(x.w, x.r.Body, maxBody))
	if err == nil && len(bytes.TrimSpace(data)) > 0 {
		err = protojson.Unmarshal(data, request)
	}
	if err != nil {
		return badBody(err)
	}
	return nil
}

func (x exchange) decodeQuery(request proto.Message) error {
	query, err := url.ParseQuery(x.r.URL.RawQuery)
	if err != nil {
		return invalid("query", "%v", err)
	}
	for key, values := range query {
		// The library skips what it does not know, and a misspelt filter would then match everything.
		name, _, _ := strings.Cut(key, "[")
		if field := findField(request, name); field == nil || name != key && !field.IsMap() {
			return invalid(key, "is not a parameter of this method")
		}
		if err := checkUTF8(name, key+strings.Join(values, " ")); err != nil {
			return err
		}
		if err := runtime.PopulateQueryParameters(request, url.Values{key: values}, noFilter); err != nil {
			return invalid(name, "%v", err)
		}
	}
	return nil
}

func findField(message proto.Message, name string) protoreflect.FieldDescriptor {
	fields := message.ProtoReflect().Descriptor().Fields()
	if field := fields.ByTextName(name); field != nil {
		return field
	}
	return fields.ByJSONName(name)
}

func checkUTF8(field, text string) error {
	if !utf8.ValidString(text) {
		return invalid(field, "is not valid UTF-8")
	}
	return nil
}

// upload sends each JSON value of the body as one message. The limits of size and time hold for
// each of them, so an upload can be of any length and is never in memory whole.
func (m method) upload(ctx context.Context, x exchange) error {
	stream, err := x.bridge.conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true}, m.name)
	if err != nil {
		return err
	}
	body := &uploadBody{exchange: x}
	for decoder := json.NewDecoder(body); ; {
		body.limit = decoder.InputOffset() + maxBody
		var data json.RawMessage
		message := m.request.New().Interface()
		if err = decoder.Decode(&data); errors.Is(err, io.EOF) {
			break
		} else if err == nil {
			err = protojson.Unmarshal(data, message)
		}
		if err != nil {
			return badBody(err) // the stream is cancelled, not closed, so no half of a batch starts
		}
		if stream.SendMsg(message) != nil {
			break // the server has answered, and RecvMsg says how
		}
	}
	reply := m.reply.New().Interface()
	_ = stream.CloseSend() // its errors come from RecvMsg
	if err := stream.RecvMsg(reply); err != nil {
		return err
	}
	return x.reply(http.StatusOK, reply)
}

// uploadBody reads a body up to a limit that moves on with each message.
type uploadBody struct {
	exchange
	read, limit, timed int64
}

func (b *uploadBody) Read(p []byte) (int, error) {
	if b.read >= b.limit {
		return 0, &http.MaxBytesError{Limit: maxBody}
	}
	if b.timed != b.limit {
		b.timed = b.limit
		_ = http.NewResponseController(b.w).SetReadDeadline(time.Now().Add(bodyTimeout)) // if it fails, so will the read
	}
	n, err := b.r.Body.Read(p[:min(int64(len(p)), b.limit-b.read)])
	b.read += int64(n)
	return n, err
}
