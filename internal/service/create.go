package service

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"iter"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/base/content"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// CreateRun stores a run and returns at once. A request that repeats an earlier one, with the same
// request ID, returns the earlier one's run. One that steers a run in progress returns that run.
func (s *Service) CreateRun(
	ctx context.Context, principal Principal, request *runnelv1.CreateRunRequest,
) (_ *runnelv1.Run, err error) {
	defer s.translate(ctx, "CreateRun", &err)
	if err := principal.authorize(mayRun); err != nil {
		return nil, err
	}
	run, err := s.newRun(ctx, principal, request)
	if err != nil {
		return nil, err
	}
	id, created, err := s.queue.Create(ctx, run)
	if err != nil {
		return nil, err
	}
	if !created {
		return s.currentRun(ctx, principal, id)
	}
	run.Created.Payload = nil // the origin describes the attachments, so they need not be decoded
	record, err := agent.NewRecord([]*agent.Entry{run.Created})
	if err != nil {
		return nil, err
	}
	return record.Run(runnelv1.RunState_RUN_STATE_QUEUED), nil
}

// StreamRun stores a run and yields its events, from the first to run_finished. Leaving the loop does
// not cancel the run. All watchers of a run share its events, so none may change them.
func (s *Service) StreamRun(
	ctx context.Context, principal Principal, request *runnelv1.CreateRunRequest,
) iter.Seq2[*runnelv1.Event, error] {
	produce := func(ctx context.Context, send func(*runnelv1.Event) error) error {
		run, err := s.newRun(ctx, principal, request)
		if err != nil {
			return err
		}
		return s.queue.CreateAndWatch(ctx, run, send)
	}
	return stream(ctx, s, "StreamRun", principal, mayRun, produce)
}

// newRun checks a request and turns it into what the queue stores.
func (s *Service) newRun(
	ctx context.Context, principal Principal, request *runnelv1.CreateRunRequest,
) (run queue.NewRun, err error) {
	source, copied, err := s.copySettings(ctx, principal, request)
	if err != nil {
		return queue.NewRun{}, err
	}
	settings := s.settings.Load()
	runAgent, err := checkRunRequest(settings, principal, request)
	if err != nil {
		return queue.NewRun{}, blameSource(err, copied)
	}
	err = cmp.Or(checkInput(request.GetInput(), len(request.GetAttachments())), checkNeededVariables(runAgent, request))
	if err != nil {
		return queue.NewRun{}, blameSource(err, copied)
	}
	tenant := settings.tenant(principal.Tenant)
	run = queue.NewRun{MaxQueued: tenant.MaxQueued, Capped: tenant.MaxRunning > 0}
	if request.GetRequestId() != "" {
		run.Fingerprint, err = fingerprint(request)
		if err != nil {
			return queue.NewRun{}, err
		}
	}
	if err := s.copyOperationIDs(ctx, principal, source, request); err != nil {
		return queue.NewRun{}, err
	}
	request.SettingsFromRunId = "" // the stored request stands alone
	s.redact(request.ProtoReflect())
	run.BeginsSession = len(request.GetHistory()) > 0
	if steers(runAgent, request) {
		run.Message, err = s.encodeMessage(principal, request)
		if err != nil {
			return queue.NewRun{}, err
		}
	}
	run.Created, err = s.firstEntry(principal.Tenant, request)
	if err != nil {
		return queue.NewRun{}, err
	}
	run.Created.Origin.Traceparent = s.traceparent(ctx)
	run.Settings, err = steeringSettings(runAgent, request)
	return run, err
}

// firstEntry returns the entry that begins a run's log. It moves the agent and the input from the
// request to the entry's event, and the attachments and history to its payload, so that nothing is stored twice.
func (s *Service) firstEntry(tenant string, request *runnelv1.CreateRunRequest) (*storev1.Entry, error) {
	created := &runnelv1.RunCreated{Agent: request.GetAgent(), Input: request.GetInput()}
	entry := &storev1.Entry{
		Event:  &runnelv1.Event{Time: timestamppb.Now(), Kind: &runnelv1.Event_RunCreated{RunCreated: created}},
		Origin: &storev1.Origin{Tenant: tenant, Request: request},
	}
	attachments := request.GetAttachments()
	imported := importHistory(request.GetHistory())
	entry.Origin.Opening = openingOf(imported)
	request.Agent = ""
	request.Input = ""
	request.Attachments = nil
	request.History = nil
	if len(attachments)+len(imported) == 0 {
		return entry, nil
	}
	for _, attachment := range attachments {
		if content.IsText(attachment.GetMediaType()) {
			attachment.Data = s.opts.Redactor.Bytes(attachment.GetData())
		}
	}
	var err error
	entry.Payload, err = proto.Marshal(&storev1.Payload{Attachments: attachments, Imported: imported})
	if err != nil {
		return nil, err
	}
	entry.Origin.Attachments = agent.LocateAttachments(entry.GetPayload(), attachments)
	return entry, nil
}

func (s *Service) traceparent(ctx context.Context) string {
	if s.opts.Traceparent == nil {
		return ""
	}
	return s.opts.Traceparent(ctx)
}

// fingerprint returns a short hash of a message. It is stored with a request ID, to tell a repeat of
// the request from other content under the same ID.
func fingerprint(message proto.Message) (string, error) {
	data, err := proto.MarshalOptions{Deterministic: true}.Marshal(message)
	if err != nil {
		return "", err
	}
	sum := sha256.Sum256(data)
	return base64.RawURLEncoding.EncodeToString(sum[:15]), nil
}
