package api

import (
	"context"
	"crypto/sha256"
	"encoding/base64"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/internal/agent"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// newRun checks a request and turns it into what is stored. It takes the request over.
func (s *Server) newRun(ctx context.Context, request *runnelv1.CreateRunRequest) (queue.NewRun, error) {
	cfg, who := s.config.Load(), caller(ctx)
	if _, err := checkSettings(cfg, who, request); err != nil {
		return queue.NewRun{}, err
	}
	if err := checkInput("input", request.GetInput(), len(request.GetAttachments())); err != nil {
		return queue.NewRun{}, err
	}
	grants, _ := cfg.Tenant(who.Tenant)
	run := queue.NewRun{MaxQueued: grants.MaxQueued, Capped: grants.MaxRunning > 0}
	if request.GetRequestId() != "" {
		run.Fingerprint = fingerprint(request)
	}
	s.redact(request.ProtoReflect())
	var err error
	run.Created, err = s.firstEntry(ctx, request)
	return run, err
}

// firstEntry spreads a request over the entry that begins its run's log.
func (s *Server) firstEntry(ctx context.Context, request *runnelv1.CreateRunRequest) (*storev1.Entry, error) {
	created := &runnelv1.RunCreated{Agent: request.GetAgent(), Input: request.GetInput()}
	entry := &storev1.Entry{
		Event:  &runnelv1.Event{Time: timestamppb.Now(), Kind: &runnelv1.Event_RunCreated{RunCreated: created}},
		Origin: &storev1.Origin{Tenant: caller(ctx).Tenant, Request: request},
	}
	if s.opts.Traceparent != nil {
		entry.Origin.Traceparent = s.opts.Traceparent(ctx)
	}
	var err error
	if attachments := request.GetAttachments(); len(attachments) > 0 {
		for _, attachment := range attachments {
			if agent.IsTextType(attachment.GetMediaType()) {
				attachment.Data = s.opts.Redactor.Bytes(attachment.GetData())
			}
		}
		entry.Payload, err = proto.Marshal(&storev1.Payload{Attachments: attachments})
	}
	request.Agent, request.Input, request.Attachments = "", "", nil
	return entry, err
}

// fingerprint tells a repeated request from a different one.
func fingerprint(message proto.Message) string {
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(message) // it was just decoded
	sum := sha256.Sum256(data)
	return base64.RawURLEncoding.EncodeToString(sum[:15])
}

// redact removes the operator's secrets from every text of a message that is about to be stored.
func (s *Server) redact(message protoreflect.Message) {
	clean := func(kind protoreflect.Kind, value protoreflect.Value, set func(protoreflect.Value)) {
		switch kind {
		case protoreflect.MessageKind:
			s.redact(value.Message())
		case protoreflect.StringKind:
			if text := s.opts.Redactor.String(value.String()); text != value.String() {
				set(protoreflect.ValueOfString(text))
			}
		}
	}
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.IsMap():
			value.Map().Range(func(key protoreflect.MapKey, item protoreflect.Value) bool {
				clean(field.MapValue().Kind(), item, func(v protoreflect.Value) { value.Map().Set(key, v) })
				return true
			})
		case field.IsList():
			for i := range value.List().Len() {
				clean(field.Kind(), value.List().Get(i), func(v protoreflect.Value) { value.List().Set(i, v) })
			}
		default:
			clean(field.Kind(), value, func(v protoreflect.Value) { message.Set(field, v) })
		}
		return true
	})
}
