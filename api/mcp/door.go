package mcp

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	mcpgo "github.com/mark3labs/mcp-go/mcp"

	"github.com/runnel-dev/runnel/api/httpcall"
	"github.com/runnel-dev/runnel/internal/service"
)

// maxEventContent leaves room for a message's other parts in the 1 MiB to which the Python SDK limits an event.
const maxEventContent = 1<<20 - 4<<10

// door is the Streamable HTTP transport.
type door struct {
	*server
}

// New returns the door for the path /mcp. It tells clients the given version of Runnel.
func New(version string) httpcall.Door { return door{newServer(version)} }

func (d door) Serve(ctx context.Context, call *httpcall.Call) error {
	principal, err := call.Principal()
	if err != nil {
		return err
	}
	if err := checkRoute(call); err != nil {
		return err
	}
	body, err := call.ReadJSON()
	if err != nil {
		return err
	}
	m, err := parseMessage(body)
	if err != nil {
		writeError(call, m.id, err, true)
		return nil
	}
	to := local{service: call.Service, principal: principal}
	if !m.isResponse() && !m.isNotification() {
		d.serveRequest(ctx, call, to, m)
		return nil
	}
	// No notification needs anything done. One that cancels names its request by an ID that no other frontend knows.
	if m.isResponse() {
		if err := d.takeResponse(ctx, to, m); err != nil {
			writeError(call, noID, err, true)
			return nil
		}
	}
	httpcall.AllowWrite(call.W)
	call.W.WriteHeader(http.StatusAccepted)
	return nil
}

func checkRoute(call *httpcall.Call) error {
	if strings.TrimSuffix(call.R.URL.Path, "/") != "/mcp" {
		return service.Errorf(service.NotFound, "NO_ROUTE", "MCP is served at /mcp itself")
	}
	if call.R.Method != http.MethodPost {
		call.W.Header().Set("Allow", http.MethodPost)
		failure := service.Errorf(service.InvalidArgument, "NO_ROUTE",
			"MCP is served by POST alone: there is no stream to open and no session to end")
		return httpcall.WithStatus(http.StatusMethodNotAllowed, failure)
	}
	return nil
}

func (d door) serveRequest(ctx context.Context, call *httpcall.Call, to backend, request message) {
	id := request.id
	sender, err := clientOf(call.R.Header, request)
	if err != nil {
		writeError(call, id, err, true)
		return
	}
	if request.method == methodInitialize && !sender.isModern {
		call.W.Header().Set(mcpgo.HeaderSessionID, newSessionID(request))
	}
	x := &exchange{server: d.server, client: sender, backend: to, cancelled: context.Background()}
	events := &lazyEvents{call: call}
	if request.method == methodCallTool && acceptsEvents(call.R.Header) {
		x.keepAlive = events.keepAlive
		x.send = events.send
		x.endEvents = events.end
	}
	response, err := x.respond(ctx, request)
	events.end() // so that no keepalive begins a stream from here on
	if err != nil {
		writeError(call, id, err, sender.isModern)
	} else {
		writeResponse(call, http.StatusOK, response)
	}
}

// lazyEvents has no keepalive until a call sends a message or waits for its run. So the result of a run that has
// ended is plain JSON, which may have any size, however long it takes to read. Only the call's goroutine uses it.
type lazyEvents struct {
	call   *httpcall.Call
	events *httpcall.Events
}

func (l *lazyEvents) open() {
	if l.events == nil {
		l.events = l.call.Events()
	}
}

func (l *lazyEvents) keepAlive(knowsRun bool) {
	l.open()
	if knowsRun {
		l.events.Quicken(httpcall.QuickKeepalive)
	}
}

func (l *lazyEvents) send(message []byte) {
	l.open()
	l.events.Send(asEvent(message))
}

func (l *lazyEvents) end() (haveBegun bool) {
	if l.events != nil {
		l.events.Close()
	}
	return l.call.EventsBegun()
}

func acceptsEvents(header http.Header) bool {
	namesThem := func(types string) bool { return strings.Contains(types, "text/event-stream") }
	return slices.ContainsFunc(header.Values("Accept"), namesThem)
}

func asEvent(message []byte) []byte {
	return slices.Concat([]byte("event: message\ndata: "), message, []byte("\n\n"))
}

func (door) Refuse(call *httpcall.Call, failure *service.Error) {
	writeError(call, noID, failure, true)
}

// writeError gives an error of the service its status. An error of the protocol gets one only if withStatus is set:
// an older client takes any status but 200 for a failure of the transport, and 404 for a lost session.
func writeError(call *httpcall.Call, id string, err error, withStatus bool) {
	refusal, isOfProtocol := errors.AsType[*protocolError](err)
	if !isOfProtocol {
		failure := call.Failure("mcp", err)
		refusal = refusalOf(failure)
		if !call.EventsBegun() {
			httpcall.WriteError(call.W, failure, refusal.encode(id))
			return
		}
	}
	status := http.StatusOK
	switch {
	case withStatus && refusal.code == mcpgo.METHOD_NOT_FOUND:
		status = http.StatusNotFound
	case withStatus:
		status = http.StatusBadRequest
	}
	writeResponse(call, status, refusal.encode(id))
}

// writeResponse ends the call's stream if that has begun, and otherwise answers with plain JSON.
func writeResponse(call *httpcall.Call, status int, response []byte) {
	if call.EventsBegun() {
		_, _ = call.W.Write(asEvent(response)) // it fails only if the client has gone
	} else {
		httpcall.WriteJSON(call.W, status, response)
	}
}
