package web

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/url"
	"strings"
	"unicode/utf8"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"github.com/grpc-ecosystem/grpc-gateway/v2/utilities"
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
	if err == nil {
		data, err = api.DecodeText(data, "") // JSON has no charset, but a saved file may have a byte-order mark
	}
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
