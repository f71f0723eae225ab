package a2a

import (
	"context"
	"net/http"

	a2apb "github.com/a2aproject/a2a-go/v2/a2apb/v1"
	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/api/httpcall"
	"github.com/runnel-dev/runnel/internal/base/rawjson"
)

// usualSize is enough for most replies and events.
const usualSize = 384

// response answers a call over HTTP. JSON-RPC puts each reply or event between a head and a tail, and REST does not.
type response struct {
	call       *httpcall.Call
	head, tail string
	events     *httpcall.Events // nil until the first event or the padding, so that a refusal before has its status
}

func (r *response) reply(reply proto.Message) error {
	out := rawjson.NewBuilder(usualSize).Raw(r.head)
	if err := encode(out, reply); err != nil {
		return err
	}
	body := out.Raw(r.tail).Bytes()
	if r.events != nil {
		r.events.Close()
	}
	if r.call.EventsBegun() {
		_, _ = r.call.W.Write(append(body, '\n')) // it fails only if the client has gone
	} else {
		httpcall.WriteJSON(r.call.W, http.StatusOK, body)
	}
	return nil
}

// pad keeps a client waiting for its reply. Many give up after a few quiet seconds.
func (r *response) pad() {
	if r.events == nil {
		r.events = r.call.PadJSON(httpcall.QuickKeepalive)
	}
}

// isPadded tells a reply that has begun from a stream that has.
func isPadded(call *httpcall.Call) bool { return call.W.Header().Get("Content-Type") == jsonType }

func (r *response) sendEvent(event *a2apb.StreamResponse) error {
	out := rawjson.NewBuilder(usualSize).Raw("data: ").Raw(r.head)
	if err := encode(out, event); err != nil {
		return err
	}
	if r.events == nil {
		r.events = r.call.EventsEvery(httpcall.QuickKeepalive)
	}
	if !r.events.Send(out.Raw(r.tail).Raw("\n\n").Bytes()) {
		return httpcall.ErrClientLeft
	}
	return nil
}

// writeLateError ends a response that has begun. The call's events must have been closed.
func writeLateError(call *httpcall.Call, body []byte) {
	if !isPadded(call) {
		body = rawjson.NewBuilder(usualSize).Raw("event: error\ndata: ").RawBytes(body).Raw("\n\n").Bytes()
	}
	_, _ = call.W.Write(body) // it fails only if the client has gone
}

// method decodes a request and answers it.
type method func(ctx context.Context, c caller, request []byte, r *response) error

// methods are by their names in JSON-RPC.
var methods = map[string]method{
	"SendMessage":          unary(caller.sendMessage),
	"SendStreamingMessage": streaming(caller.streamMessage),
	"GetTask":              unary(caller.getTask),
	"ListTasks":            unary(caller.listTasks),
	"CancelTask":           unary(caller.cancelTask),
	"SubscribeToTask":      streaming(caller.subscribe),

	"GetExtendedAgentCard":             refusing(errNoExtendedCard),
	"CreateTaskPushNotificationConfig": refusing(errNoPush),
	"GetTaskPushNotificationConfig":    refusing(errNoPush),
	"ListTaskPushNotificationConfigs":  refusing(errNoPush),
	"DeleteTaskPushNotificationConfig": refusing(errNoPush),
}

// routed is a request. Its tenant is the protocol's field for routing, which here names an agent.
type routed interface {
	proto.Message
	GetTenant() string
}

func decodeRouted[Request routed](ctx context.Context, c caller, data []byte) (request Request, _ error) {
	request = request.ProtoReflect().Type().New().Interface().(Request)
	if err := decode(ctx, data, request); err != nil {
		return request, err
	}
	if tenant := request.GetTenant(); tenant != "" && tenant != c.agent {
		return request, httpcall.Invalid("tenant", "must be empty, or the agent that the path names")
	}
	return request, nil
}

func unary[Request routed, Reply proto.Message](serve func(caller, context.Context, Request) (Reply, error)) method {
	return func(ctx context.Context, c caller, data []byte, r *response) error {
		request, err := decodeRouted[Request](ctx, c, data)
		if err != nil {
			return err
		}
		c.keepWaiting = r.pad
		reply, err := serve(c, ctx, request)
		if err != nil {
			return err
		}
		return r.reply(reply)
	}
}

func streaming[Request routed](serve func(caller, context.Context, Request, sendFunc) error) method {
	return func(ctx context.Context, c caller, data []byte, r *response) error {
		request, err := decodeRouted[Request](ctx, c, data)
		if err != nil {
			return err
		}
		return serve(c, ctx, request, r.sendEvent)
	}
}

func refusing(err error) method {
	return func(context.Context, caller, []byte, *response) error { return err }
}
