package docs_test

import (
	"testing"

	"github.com/runnel-dev/runnel/internal/testkit"
)

func TestUsagePageCommands(t *testing.T) {
	t.Parallel()
	testkit.Need(t, "curl")
	newReader(t).mustFollow("docs/usage.md")
}
