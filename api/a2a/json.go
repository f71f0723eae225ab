package a2a

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/runnel-dev/runnel/api/httpcall"
	"github.com/runnel-dev/runnel/internal/base/rawjson"
)

// This file has the JSON form of the protocol's messages, which JSON-RPC and REST share.

// maxDepth bounds the nesting of a request's messages. Each level of a data part is two.
const maxDepth = 140

func versionOf(r *http.Request) string {
	if version := r.Header.Get(a2a.SvcParamVersion); version != "" {
		return version
	}
	return r.URL.Query().Get(a2a.SvcParamVersion)
}

// decode reads a request, ignoring unknown fields.
func decode(ctx context.Context, data []byte, request proto.Message) error {
	if err := admitValues(ctx, countJSONValues(data)); err != nil {
		return err
	}
	options := protojson.UnmarshalOptions{DiscardUnknown: true, RecursionLimit: maxDepth}
	if err := options.Unmarshal(data, request); err != nil {
		return httpcall.Invalid("request", "%v", err)
	}
	switch request := request.(type) {
	case *a2apb.SendMessageRequest:
		keepNumbers(request.GetMessage(), data)
	case *a2apb.ListTasksRequest:
		// An unknown name has been discarded too, which would list every task.
		name := gjson.GetBytes(data, "status").Str
		if _, known := a2apb.TaskState_value[name]; !known && name != "" {
			return httpcall.Invalid("status", "%.50q is not a state such as TASK_STATE_WORKING", name)
		}
	}
	return nil
}

// formatValue returns the same text for the same value on every frontend, which protojson does not promise.
func formatValue(value *structpb.Value) (string, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value.AsInterface())
	return strings.TrimSuffix(text.String(), "\n"), err
}

// encode appends a reply or an event.
func encode(out *rawjson.Builder, reply proto.Message) error {
	switch reply := reply.(type) {
	case *a2apb.ListTasksResponse:
		return encodeList(out, reply)
	case *a2apb.StreamResponse:
		if encodePlainEvent(out, reply) {
			return nil
		}
	}
	data, err := protojson.Marshal(reply)
	out.RawBytes(data)
	return err
}

// encodeList writes all four fields, since they are required even when they are empty.
func encodeList(out *rawjson.Builder, list *a2apb.ListTasksResponse) (err error) {
	out.Raw(`{"tasks":[`)
	for _, listed := range list.GetTasks() {
		err = cmp.Or(err, encode(out.Comma(), listed))
	}
	out.Raw(`],"nextPageToken":`).String(list.GetNextPageToken())
	out.Raw(`,"pageSize":`).Int(int(list.GetPageSize()))
	out.Raw(`,"totalSize":`).Int(int(list.GetTotalSize())).Raw(`}`)
	return err
}

func encodeDetails(out *rawjson.Builder, details []*anypb.Any) {
	out.Raw(`[`)
	for _, detail := range details {
		if data, err := protojson.Marshal(detail); err == nil {
			out.Comma().RawBytes(data)
		}
	}
	out.Raw(`]`)
}
