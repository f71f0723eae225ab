package service

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/runnel-dev/runnel/internal/storage"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// A request can take its settings from an earlier run, its source. The server copies them, so that a client which
// continues another's conversation keeps its restrictions without being shown its variables and instructions.

const sourceField = "settings_from_run_id"

// notCopied are the fields that, with notSettings, each request gives for itself. Any other is copied, so a setting
// that is added later is kept by default.
var notCopied = map[protoreflect.Name]bool{
	"agent": true, "input": true, "attachments": true, "history": true, sourceField: true,
	"model":         true, // a Run shows it, and an empty one must go on meaning the agent's own
	"caller_tools":  true, // the run would wait for a client that knows nothing of it
	"operation_ids": true, // see copyOperationIDs
}

// copySettings gives a request the settings of its source, if it names one. It returns the source, and the fields that
// it is in charge of, which the request must have left unset. So nothing is merged, and nothing can be widened.
func (s *Service) copySettings(
	ctx context.Context, principal Principal, request *runnelv1.CreateRunRequest,
) (source *runnelv1.CreateRunRequest, copied []string, err error) {
	if request.GetSettingsFromRunId() == "" {
		return nil, nil, nil
	}
	source, err = s.readSource(ctx, principal, request)
	if err != nil {
		return nil, nil, err
	}
	from, to := source.ProtoReflect(), request.ProtoReflect()
	fields := to.Descriptor().Fields()
	for i := range fields.Len() {
		field := fields.Get(i)
		if notSettings[field.Name()] || notCopied[field.Name()] {
			continue
		}
		if to.Has(field) {
			return nil, nil, invalid(string(field.Name()), "cannot be set together with %s", sourceField)
		}
		if from.Has(field) {
			to.Set(field, from.Get(field))
		}
		copied = append(copied, string(field.Name()))
	}
	return source, copied, nil
}

// readSource returns the stored request of a request's source, and gives the request its agent and user.
func (s *Service) readSource(
	ctx context.Context, principal Principal, request *runnelv1.CreateRunRequest,
) (*runnelv1.CreateRunRequest, error) {
	id := request.GetSettingsFromRunId()
	first, err := s.readFirstEntry(ctx, principal, id)
	if isNotFound(err) {
		return nil, notFound(sourceField, "run", id)
	}
	if err != nil {
		return nil, err
	}
	source := first.GetOrigin().GetRequest()
	agentName := first.GetEvent().GetRunCreated().GetAgent()
	request.Agent = cmp.Or(request.GetAgent(), agentName)
	request.User = cmp.Or(request.GetUser(), source.GetUser())
	switch parent := first.GetOrigin().GetParent(); {
	case parent != nil:
		return nil, invalid(sourceField, "is a descendant of %s; name that run", parent.GetRootId())
	case request.GetAgent() != agentName:
		return nil, invalid("agent", "must be %q, as in the run that %s names", agentName, sourceField)
	case request.GetUser() != source.GetUser():
		return nil, invalid("user", "must be that of the run that %s names", sourceField)
	}
	return source, nil
}

// copyOperationIDs keeps a source's operation IDs for a run that takes its place in a fork, so that a server can tell
// that the calls are repeats. In any other run the calls are new, and a server must not drop them as repeats.
// The result changes once the run is stored, so this comes after the request's fingerprint.
func (s *Service) copyOperationIDs(
	ctx context.Context, principal Principal, source, request *runnelv1.CreateRunRequest,
) error {
	if len(source.GetOperationIds()) == 0 || len(request.GetOperationIds()) > 0 || request.GetSessionId() == "" {
		return nil
	}
	session, err := s.readSession(ctx, principal, request.GetSessionId())
	if isNotFound(err) {
		return nil
	}
	if err != nil || session.GetForkedBeforeRunId() != request.GetSettingsFromRunId() {
		return err
	}
	ofFork := storage.Filter{Filter: queue.Filter{Session: session.GetId()}}
	ownRuns, _, err := s.queue.List(ctx, principal.Tenant, ofFork, "", 1)
	if err == nil && len(ownRuns) == 0 {
		request.OperationIds = source.GetOperationIds()
	}
	return err
}

// blameSource names the source in an error about a copied field, which today's configuration may no longer allow.
func blameSource(err error, copied []string) error {
	if failure, ok := errors.AsType[*Error](err); ok && slices.Contains(copied, failure.Field) {
		return within(sourceField+".", err)
	}
	return err
}
