//go:build chaos

package chaos

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit"
	"github.com/runnel-dev/runnel/internal/testkit/rig"
)

// A mutant is Runnel with one safeguard taken out of one file.
type mutant struct {
	name                  string
	file, original, patch string
	breaks                rig.Rule
}

var mutants = []mutant{
	{
		name: "no fencing", breaks: rig.BadStream, file: "queue/lua/ops/commit.lua",
		// Redis appends what a former owner sends, in place of refusing it.
		original: "local run = load(RUN .. id)\n",
		patch: `local run = load(RUN .. id)
if run and run.claim ~= tonumber(ARGV[at + 1]) then
  append(id, run, call('LLEN', LOG .. id), at + 4, last)
  return {'ok', 0}
end
`,
	},
	{
		name: "no intent record", breaks: rig.Repeated, file: "worker/call_log.go",
		original: "log.commit(intent)", patch: "log.apply(intent)",
	},
	{
		name: "no wait for the intent", breaks: rig.Repeated, file: "worker/call_log.go",
		original: "c.dispatcher.run.claim.Sync() != nil", patch: "c.ctx.Sent.Err() != nil",
	},
	{
		name: "a call that could not be sent has failed", breaks: rig.Missing, file: "internal/tool/mcptool/policy.go",
		original: "m.kind == turnedAway:\n\t\treturn resend", patch: "m.kind == turnedAway:\nreturn reportRefusal",
	},
	{
		name: "a cut call counts as unsent", breaks: rig.FalseUnsent, file: "mcppool/internal/wire/outcome.go",
		original: "if !active.sent.Load() {", patch: "if !active.sent.Load() || !abandoned {",
	},
	{
		name: "no guard for the session", breaks: rig.Unguarded, file: "worker/begin.go",
		original: "started.Guards = ", patch: "_ = ",
	},
	{
		name: "a retry forgets results", breaks: rig.Redone, file: "internal/agent/retry.go",
		original: "return entry.GetClosing() ||",
		patch:    "return entry.GetEvent().GetToolCallFinished() != nil || entry.GetClosing() ||",
	},
	{
		name: "no wait for the provider", breaks: rig.WrongEnd, file: "worker/model_retry.go",
		original: "case f.badReplies >= defaultAttempts,", patch: "case triedEnough, s.blame == outage.Down,",
	},
	{
		name: "no write lock between workers", breaks: rig.Overlap, file: "mcppool/internal/writelock/writelock.go",
		original: "syscall.LOCK_EX|", patch: "syscall.LOCK_SH|",
	},
}

// TestMutants shows that the judge can fail: the same faults must expose each mutant.
func TestMutants(t *testing.T) {
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			f := newFleet(t, uint64(setting(t, "RUNNEL_CHAOS_SEED", "1")), m.build(t))
			f.injectFaults(500)
			verdict := f.Judge()
			t.Logf("\n%s", verdict)
			require.Positive(t, verdict.Count(m.breaks), "the judge never found that %s", m.breaks)
		})
	}
}

// build leaves the tree as it is: an overlay gives the compiler the patched file.
func (m mutant) build(t *testing.T) (binary string) {
	path, dir := filepath.Join(testkit.Root(), m.file), t.TempDir()
	source, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, 1, strings.Count(string(source), m.original), "%s has changed, so the mutant must follow", m.file)

	patched, overlay, binary := filepath.Join(dir, "patched"), filepath.Join(dir, "overlay.json"), filepath.Join(dir,
		"runnel")
	require.NoError(t, os.WriteFile(patched, []byte(strings.Replace(string(source), m.original, m.patch, 1)), 0o600))
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": {path: patched}})
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(overlay, replacements, 0o600))

	build := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-overlay", overlay, "-o", binary,
		"./cmd/runnel")
	build.Dir, build.Env = testkit.Root(), append(os.Environ(), "CGO_ENABLED=0")
	output, err := build.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return binary
}
