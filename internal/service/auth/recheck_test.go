package auth_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/runnel-dev/runnel/internal/testkit/authtest"
)

func TestAWithdrawnKeyIsNoticedWithoutAnyCall(t *testing.T) {
	t.Parallel()
	issuer := authtest.NewIssuer(t)
	a := start(t, "auth: {jwt: {%s}}", issuer.Settings())
	token := bearer(issuer.Token(t, nil))
	open, err := a.Authenticate(token)
	require.NoError(t, err)

	issuer.Rotate()
	require.Eventually(t, func() bool {
		_, err := open.Credential.Recheck()
		return err != nil
	}, 45*time.Second, 50*time.Millisecond)
	_, err = a.Authenticate(token)
	require.ErrorContains(t, err, "no key with the token's ID", "the cache does not keep it")
}

func TestAnOpenCallOutlastsAnOutageOfTheIssuer(t *testing.T) {
	t.Parallel()
	issuer, moved := authtest.NewIssuer(t), authtest.NewIssuer(t)
	a := start(t, "auth: {jwt: {%s}}", issuer.Settings())
	token := bearer(issuer.Token(t, nil))
	open, err := a.Authenticate(token)
	require.NoError(t, err)

	issuer.Down.Store(true)
	moved.Down.Store(true)
	for _, down := range []*authtest.Issuer{issuer, moved} {
		require.NoError(t, a.Reload(parse(t, "auth: {jwt: {%s}}", down.Settings())))
		_, err := a.Authenticate(bearer(moved.Token(t, nil))) // a fetch fails
		require.Error(t, err)
		_, err = open.Credential.Recheck()
		require.NoError(t, err)
	}
	_, err = a.Authenticate(token)
	require.Error(t, err, "a new call needs a signature that can be verified")
	expired := bearer(issuer.Token(t, claims{"exp": time.Now().Add(-time.Minute).Unix()}))
	_, err = a.AsIfAccepted(expired).Recheck()
	require.ErrorContains(t, err, "expired", "the claims still count")

	moved.Down.Store(false)
	_, err = a.Authenticate(bearer(moved.Token(t, nil)))
	require.NoError(t, err)
	_, err = open.Credential.Recheck()
	require.ErrorContains(t, err, "no key with the token's ID")
}
