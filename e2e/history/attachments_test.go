package history_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func (c *caller) readAttachment(id string, index int32) (whole []byte, _ error) {
	read := &runnelv1.ReadAttachmentRequest{RunId: id, Index: index}
	for {
		piece, err := c.ReadAttachment(c.t.Context(), read)
		if err != nil {
			return nil, err
		}
		require.LessOrEqual(c.t, len(piece.GetData()), 1<<20)
		whole = append(whole, piece.GetData()...)
		read.Offset = piece.GetNextOffset()
		if read.Offset == 0 {
			return whole, nil
		}
	}
}

func TestAttachmentsAreServedWhereverTheirRunIs(t *testing.T) {
	onEveryStore(t, func(t *testing.T, s *scene) {
		kim := s.as("acme", "kim")
		large := append([]byte("\x89PNG"), numberedLines(12_000)...)
		contents := [][]byte{[]byte("plain"), large, []byte("café")}
		want := []*runnelv1.AttachmentInfo{
			{Name: "a.txt", MediaType: "text/plain", SizeBytes: 5},
			{MediaType: "image/png", SizeBytes: int64(len(large))},
			{Name: "c.txt", MediaType: "text/plain", SizeBytes: 5},
		}
		requireFiles := func(id string) {
			t.Helper()
			run, err := kim.getRun(id)
			require.NoError(t, err)
			require.EqualExportedValues(t, want, run.GetAttachments())
			require.Equal(t, "p/m", run.GetModel())
			for i, content := range contents {
				got, err := kim.readAttachment(id, int32(i))
				require.NoError(t, err)
				require.Equal(t, content, got)
			}
			requireReason(t, "NOT_FOUND", errorOf(kim.readAttachment(id, 3)))
			requireReason(t, "NOT_FOUND", errorOf(kim.readAttachment(id, -1)))
			requireReason(t, "NOT_FOUND", errorOf(s.as("acme", "lee").readAttachment(id, 0)))
			requireReason(t, "NOT_FOUND", errorOf(s.as("globex", "").readAttachment(id, 0)))
			pastEnd := &runnelv1.ReadAttachmentRequest{RunId: id, Offset: 5}
			requireReason(t, "PAST_END", errorOf(kim.ReadAttachment(t.Context(), pastEnd)))
		}

		first := turn("files", "fail with these")
		first.Model = "p/m"
		first.Attachments = []*runnelv1.Attachment{
			{Name: "a.txt", MediaType: "text/plain", Data: contents[0]},
			{MediaType: "image/png", Data: large},
			{Name: "c.txt", MediaType: "text/plain; charset=windows-1252", Data: []byte("caf\xe9")},
		}
		id := kim.run(failed, first)
		requireFiles(id)
		s.move(id)
		requireFiles(id)

		s.isMended.Store(true)
		retry, err := kim.retry(id)
		require.NoError(t, err)
		kim.await(succeeded, retry.GetId())
		_, err = kim.ForkSession(t.Context(), &runnelv1.ForkSessionRequest{SessionId: "files", NewSessionId: "fork"})
		require.NoError(t, err)
		require.NoError(t, kim.deleteSession("files"))
		messages, err := kim.listMessages("fork")
		require.NoError(t, err)
		require.EqualExportedValues(t, want, messages[0].GetAttachments())
		require.Equal(t, []string{"text/plain", "image/png", "text/plain"}, messages[0].GetAttachmentTypes())
		requireFiles(messages[0].GetRunId())
	})
}
