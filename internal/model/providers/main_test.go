package providers_test

import (
	"testing"

	"github.com/runnel-dev/runnel/internal/testkit"
)

func TestMain(m *testing.M) {
	testkit.LeaveClouds()
	m.Run()
}
