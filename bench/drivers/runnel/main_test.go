package main

import (
	"io"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/prototext"

	runnelv1 "github.com/runnel-dev/runnel/proto/runnel/v1"
)

func TestOnlyAWholeStreamCounts(t *testing.T) {
	t.Parallel()
	const (
		first  = `sequence: 1 text_delta {text: "a"}`
		second = `sequence: 2 text_delta {text: "b"}`
		end    = `sequence: 3 run_finished {state: RUN_STATE_SUCCEEDED output: "ab"}`
		failed = `sequence: 3 run_finished {state: RUN_STATE_FAILED output: "ab"}`
	)
	read := func(events ...string) (string, error) {
		return answer(func() (*runnelv1.Event, error) {
			if len(events) == 0 {
				return nil, io.EOF
			}
			event := &runnelv1.Event{}
			require.NoError(t, prototext.Unmarshal([]byte(events[0]), event))
			events = events[1:]
			return event, nil
		})
	}

	output, err := read(first, second, end)
	require.NoError(t, err)
	require.Equal(t, "ab", output)
	_, err = read(first, end)
	require.ErrorContains(t, err, "is not the output")
	_, err = read(first, first, second, end)
	require.ErrorContains(t, err, "follows")
	_, err = read(first, second)
	require.ErrorContains(t, err, "did not end in success")
	_, err = read(first, second, failed)
	require.ErrorContains(t, err, "did not end in success")
}
