package service

import (
	"context"

	"google.golang.org/protobuf/proto"

	"github.com/runnel-dev/runnel/internal/agent"
	"github.com/runnel-dev/runnel/internal/base/allowance"
	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
	"github.com/runnel-dev/runnel/queue"
)

// attachmentPiece is how much of a file one reply carries.
const attachmentPiece = 1 << 20

// ReadAttachment returns a piece of a file that came with a run's input.
func (s *Service) ReadAttachment(
	ctx context.Context, principal Principal, request *runnelv1.ReadAttachmentRequest,
) (_ *runnelv1.ReadAttachmentResponse, err error) {
	defer s.translate(ctx, "ReadAttachment", &err)
	if err := principal.authorize(mayFollow); err != nil {
		return nil, err
	}
	first, err := s.readFirstEntry(ctx, principal, request.GetRunId())
	if err != nil {
		return nil, err
	}
	if err := s.locateAttachments(ctx, first); err != nil {
		return nil, nameMissingRun(err, request.GetRunId())
	}
	files := first.GetOrigin().GetAttachments()
	index := int(request.GetIndex())
	if index < 0 || index >= len(files) {
		return nil, Errorf(NotFound, "NOT_FOUND", "the run has no attachment %d; it has %d, counted from 0",
			index, len(files)).about("index")
	}
	file := files[index]
	offset := request.GetOffset()
	size := file.GetInfo().GetSizeBytes()
	if offset < 0 || offset >= size {
		return nil, Errorf(OutOfRange, "PAST_END", "the attachment has %d bytes", size).about("offset")
	}
	length := min(size-offset, attachmentPiece)
	data, err := load(ctx, func(ctx context.Context) ([]byte, error) {
		if err := allowance.Count(ctx, int64(len(first.GetPayload()))); err != nil {
			return nil, err
		}
		return s.queue.ReadPayload(ctx, first, file.GetOffset()+offset, length)
	})
	if err != nil {
		return nil, nameMissingRun(err, request.GetRunId())
	}
	reply := &runnelv1.ReadAttachmentResponse{Attachment: file.GetInfo(), Data: data}
	if offset+length < size {
		reply.NextOffset = offset + length
	}
	return reply, nil
}

// locateAttachments adds the attachments to the origin of a first entry that release 0.1.0 wrote. Any later entry with
// a payload has attachments or an opening there.
func (s *Service) locateAttachments(ctx context.Context, first *agent.Entry) error {
	origin := first.GetOrigin()
	if queue.PayloadSize(first) == 0 || len(origin.GetAttachments()) > 0 || origin.GetOpening() != "" {
		return nil
	}
	if err := s.loadPayloads(ctx, []*agent.Entry{first}); err != nil {
		return err
	}
	var payload storev1.Payload
	if err := proto.Unmarshal(first.GetPayload(), &payload); err != nil {
		return err
	}
	origin.Attachments = agent.LocateAttachments(first.GetPayload(), payload.GetAttachments())
	return nil
}
