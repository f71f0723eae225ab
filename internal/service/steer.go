package service

import (
	"context"
	"fmt"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/runnel-dev/runnel/internal/agent"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// A message joins a run only if that run has all the settings that the message's request asks for. Otherwise a request
// could, for example, exclude a tool and still have its message acted on with that tool.

// steers reports whether a request's input may join a run in progress. Attachments go only with a run of their own.
func steers(runAgent Agent, request *runnelv1.CreateRunRequest) bool {
	return request.GetOnBusy() == runnelv1.BusyPolicy_BUSY_POLICY_STEER && request.GetSessionId() != "" &&
		len(request.GetAttachments())+len(request.GetHistory()) == 0 && runAgent.TakesMessages()
}

// encodeMessage returns a request's input as the signal that adds it to a run.
func (s *Service) encodeMessage(principal Principal, request *runnelv1.CreateRunRequest) (string, error) {
	added := &runnelv1.MessageAdded{Text: request.GetInput(), RequestId: request.GetRequestId()}
	return s.encodeSignal(principal, &storev1.Signal{Kind: &storev1.Signal_Message{Message: added}})
}

// refuseSuperseded keeps an approval from overtaking a message that no worker has acted on yet. Only a root gets
// messages, whichever run of its tree has made the call.
func (s *Service) refuseSuperseded(ctx context.Context, principal Principal, found foundCall) error {
	root, signals := found.record, found.signals
	if parent := root.Parent(); parent.GetSessionId() != "" {
		log, err := s.readRun(ctx, principal, parent.GetRootId())
		if isNotFound(err) {
			return nil // the root is lost, and its messages with it
		}
		if err != nil {
			return err
		}
		signals = log.Signals
		root, err = agent.NewRecord(log.Entries)
		if err != nil {
			return err
		}
	}
	if root.Supersedes(signals, found.record.ID, found.call.ID) {
		return fmt.Errorf("%w: a later message of the user has denied it", agent.ErrAnswered)
	}
	return nil
}

// notSettings are the fields of a stored request that have no bearing on how its message is acted on.
var notSettings = map[protoreflect.Name]bool{
	"session_id": true, "request_id": true, "user": true, "labels": true, "on_busy": true, "start_time": true,
}

// steeringSettings returns [queue.NewRun.Settings] for a request in the form that a run's origin has.
func steeringSettings(runAgent Agent, request *runnelv1.CreateRunRequest) (settings []string, err error) {
	if request.GetSessionId() == "" || !runAgent.TakesMessages() {
		return nil, nil
	}
	add := func(setting *runnelv1.CreateRunRequest) bool {
		var digest string
		digest, err = fingerprint(setting)
		settings = append(settings, digest)
		return err == nil
	}
	add(&runnelv1.CreateRunRequest{Agent: runAgent.Name})
	request.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		if notSettings[field.Name()] {
			return true
		}
		setting := new(runnelv1.CreateRunRequest)
		setting.ProtoReflect().Set(field, value)
		return add(setting)
	})
	return settings, err
}
