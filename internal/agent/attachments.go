package agent

import (
	"bytes"

	storev1 "github.com/runnel-dev/runnel/proto/runnel/store/v1"
	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

// LocateAttachments returns [storev1.Origin.Attachments] for an encoded payload and the attachments in it.
func LocateAttachments(payload []byte, attachments []*runnelv1.Attachment) (stored []*storev1.StoredAttachment) {
	offset := 0
	for _, attachment := range attachments {
		// The encoding has each file's bytes unchanged and in order. An earlier copy of those bytes serves as well.
		offset += bytes.Index(payload[offset:], attachment.GetData())
		stored = append(stored, &storev1.StoredAttachment{Info: describeAttachment(attachment), Offset: int64(offset)})
		offset += len(attachment.GetData())
	}
	return stored
}

func describeAttachment(attachment *runnelv1.Attachment) *runnelv1.AttachmentInfo {
	return &runnelv1.AttachmentInfo{
		MediaType: attachment.GetMediaType(),
		Name:      attachment.GetName(),
		SizeBytes: int64(len(attachment.GetData())),
	}
}

// attachments describes the files that came with the run's input. A log from release 0.1.0 needs its first payload.
func (r *Record) attachments() (infos []*runnelv1.AttachmentInfo) {
	for _, stored := range r.Origin.GetAttachments() {
		infos = append(infos, stored.GetInfo())
	}
	if infos != nil {
		return infos
	}
	for _, attachment := range r.input().attachments {
		infos = append(infos, describeAttachment(attachment))
	}
	return infos
}
