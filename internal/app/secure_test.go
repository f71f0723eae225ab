package app

import (
	"bytes"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/config"
	"github.com/runnel-dev/runnel/internal/testkit/authtest"
)

// The addresses are only set, not bound, so that the test stays on loopback.
func TestWarnsOfCredentialsInClear(t *testing.T) {
	t.Parallel()
	cert := authtest.Authority(t).Issue(t, "server")
	warns := func(address string, files config.TLS) bool {
		var log bytes.Buffer
		a := &App{Addr: "127.0.0.1:7070", HTTPAddr: address, Logger: slog.New(slog.NewTextHandler(&log, nil))}
		cfg, err := config.Parse([]byte("auth: {api_keys: []}"), "runnel.yaml")
		require.NoError(t, err)
		cfg.TLS = files
		require.NoError(t, a.secure(cfg))
		return strings.Contains(log.String(), "in clear")
	}
	require.True(t, warns("[::]:7777", config.TLS{}))
	require.False(t, warns("[::1]:7777", config.TLS{}))
	require.False(t, warns("[::]:7777", config.TLS{Cert: cert.File, Key: cert.KeyFile}))
}
