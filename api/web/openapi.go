package web

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/runnel-dev/runnel/api/httpcall"
)

// openAPIRoute serves the description of the other routes. It contains no data, so it needs no credential.
var openAPIRoute = route{"openapi", "GET /openapi.json", serveOpenAPI}

// openAPIDocument is made from the routes and the protos at its first request, so it cannot differ from them.
var openAPIDocument = sync.OnceValues(func() ([]byte, error) {
	document, err := describeAPI()
	if err != nil {
		return nil, err
	}
	data, err := json.MarshalIndent(document, "", "  ")
	return slices.Clip(data), err // httpcall.WriteJSON appends to it, for several requests at once
})

func serveOpenAPI(_ context.Context, c *call) error {
	data, err := openAPIDocument()
	if err != nil {
		return err
	}
	httpcall.WriteJSON(c.W, http.StatusOK, data)
	return nil
}

// object is a part of the document.
type object = map[string]any

const apiDescription = "Runnel runs LLM agents durably. Bodies are ProtoJSON with snake_case names, so 64-bit " +
	"integers are strings. A request may also use lowerCamelCase, and an unknown name is an error. " +
	"Ignore the fields, enum values and events of a reply that you do not know."

var pathVariable = regexp.MustCompile(`\{(\w+)}`)

// describer builds the document.
type describer struct {
	comments protoComments
	methods  map[string]protoreflect.MethodDescriptor
	// inRequests has the messages that a client can send. It may leave out any of their fields.
	inRequests map[protoreflect.FullName]bool
	schemas    object
}

func describeAPI() (object, error) {
	d := &describer{
		comments:   protoComments{},
		methods:    map[string]protoreflect.MethodDescriptor{},
		inRequests: map[protoreflect.FullName]bool{},
		schemas:    object{"Error": errorSchema()},
	}
	if err := d.readProtos(); err != nil {
		return nil, err
	}
	paths := map[string]object{}
	services := map[string]string{}
	add := func(pattern string, operation object) {
		verb, path, _ := strings.Cut(pattern, " ")
		if paths[path] == nil {
			paths[path] = object{}
		}
		paths[path][strings.ToLower(verb)] = operation
	}
	for _, r := range routes {
		method := d.methods[r.method]
		if method == nil {
			return nil, fmt.Errorf("the .proto files have no method %s", r.method)
		}
		add(r.pattern, d.operation(r, method))
		services[string(method.Parent().Name())] = d.comments.of(method.Parent())
	}
	add(formRoute.pattern, d.formOperation())
	add(batchFormPattern, d.batchFormOperation())
	add(downloadPattern, d.downloadOperation())

	var tags []object
	for _, name := range slices.Sorted(maps.Keys(services)) {
		tags = append(tags, object{"name": name, "description": services[name]})
	}
	return object{
		"openapi":  "3.1.0",
		"info":     object{"title": "Runnel", "version": "v1", "description": apiDescription},
		"servers":  []object{{"url": "/"}},
		"security": []object{{"bearer": []string{}}, {}},
		"tags":     tags,
		"paths":    paths,
		"components": object{
			"schemas":   d.schemas,
			"responses": object{"Error": errorResponse()},
			"securitySchemes": object{"bearer": object{
				"type": "http", "scheme": "bearer",
				"description": "An API key or a JWT. A server may also take a client certificate, or need neither.",
			}},
		},
	}, nil
}

func (d *describer) readProtos() (err error) {
	protoregistry.GlobalFiles.RangeFilesByPackage("runnel.v1", func(file protoreflect.FileDescriptor) bool {
		for service := range each(file.Services()) {
			for method := range each(service.Methods()) {
				d.methods[string(method.Name())] = method
				d.noteRequest(method.Input())
			}
		}
		err = d.comments.read(file)
		return err == nil
	})
	return err
}

func (d *describer) noteRequest(message protoreflect.MessageDescriptor) {
	if message == nil || d.inRequests[message.FullName()] {
		return
	}
	d.inRequests[message.FullName()] = true
	for field := range each(message.Fields()) {
		d.noteRequest(field.Message())
	}
}

// operation describes a route as [call.decode] and the route's handler treat it.
func (d *describer) operation(r route, method protoreflect.MethodDescriptor) object {
	request := method.Input()
	var inPath []string
	parameters := []object{}
	for _, match := range pathVariable.FindAllStringSubmatch(r.pattern, -1) {
		inPath = append(inPath, match[1])
		parameters = append(parameters, d.parameter(request.Fields().ByTextName(match[1]), "path"))
	}
	operation := object{
		"operationId": r.method,
		"tags":        []string{string(method.Parent().Name())},
		"description": d.comments.of(method),
	}
	if verb, _, _ := strings.Cut(r.pattern, " "); verb != http.MethodPost && verb != http.MethodPatch {
		for field := range each(request.Fields()) {
			if !slices.Contains(inPath, field.TextName()) {
				parameters = append(parameters, d.parameter(field, "query"))
			}
		}
	} else if request.Fields().Len() > len(inPath) {
		operation["requestBody"] = d.requestBody(method, inPath)
	}

	responses := object{"default": errorRef}
	if method.IsStreamingServer() {
		parameters = append(parameters, resumeParameter)
		responses["200"] = object{"description": streamDescription, "content": d.eventContent(method.Output())}
		responses["204"] = nothingLeft
	} else {
		responses["200"] = object{"description": "The call succeeded.", "content": jsonOf(d.message(method.Output()))}
	}
	operation["parameters"] = parameters
	operation["responses"] = responses
	return operation
}

func (d *describer) parameter(field protoreflect.FieldDescriptor, in string) object {
	parameter := object{
		"name": field.TextName(), "in": in, "description": d.comments.of(field), "schema": d.field(field),
	}
	if in == "path" {
		parameter["required"] = true
	}
	if field.IsMap() { // as in labels[team]=billing
		parameter["style"] = "deepObject"
		parameter["explode"] = true
	}
	return parameter
}

func (d *describer) requestBody(method protoreflect.MethodDescriptor, inPath []string) object {
	if len(inPath) > 0 {
		return object{"content": jsonOf(d.messageWithout(method.Input(), inPath))}
	}
	schema := d.message(method.Input())
	body := object{"required": true, "content": jsonOf(schema)}
	if method.IsStreamingClient() {
		body["description"] = "One or more of these, one after another. If the body breaks off, no item starts."
		media := object{"schema": schema}
		body["content"] = object{"application/json": media, "application/jsonl": media}
	}
	return body
}

func jsonOf(schema object) object {
	return object{"application/json": object{"schema": schema}}
}
