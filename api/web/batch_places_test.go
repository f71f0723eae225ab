package web

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/batchfile"
	"github.com/runnel-dev/runnel/internal/service"
)

func TestOneTenantCannotTakeEveryPlace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBatchFiles()
		for kind, half := range map[*places]int{b.files: 4, b.workbooks: 1} {
			arrived := make(chan struct{})
			stall := func(tenant string) {
				wait := func() error {
					<-arrived
					return nil
				}
				for range half {
					go func() { assert.NoError(t, kind.with(t.Context(), tenant, wait)) }()
				}
				synctest.Wait()
			}
			try := func(tenant string) error { return kind.with(t.Context(), tenant, func() error { return nil }) }
			var refusal *service.Error

			stall("a")
			require.ErrorAs(t, try("a"), &refusal)
			require.Equal(t, "FRONTEND_BUSY", refusal.Reason)
			require.NoError(t, try("b"))

			stall("b")
			require.ErrorAs(t, try("c"), &refusal)
			close(arrived)
			require.NoError(t, try("a"))
		}
	})
}

// slowFile takes a minute for each read.
type slowFile struct{ *strings.Reader }

func (f slowFile) ReadAt(p []byte, offset int64) (int, error) {
	time.Sleep(time.Minute)
	return f.Reader.ReadAt(p, offset)
}

func TestTheCheckOfAFileHasADeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		file := slowFile{strings.NewReader("input\n" + strings.Repeat("hello\n", 100_000))}
		_, err := newBatchFiles().check(t.Context(), "a", file, batchfile.Options{Name: "a.csv"})
		require.ErrorContains(t, err, "takes more than 2 minutes to check")
	})
}
