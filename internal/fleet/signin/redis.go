package signin

import (
	"context"
	"embed"
	"errors"

	"github.com/runnel-dev/runnel/internal/store"
)

//go:embed lua
var luaFiles embed.FS

var script = store.NewScript(store.Source{Dir: "internal/fleet/signin", Files: luaFiles})

// Redis is [Records] in the store that a fleet shares.
type Redis struct{ runner *store.Runner }

// RedisIn returns the sign-ins of a store.
func RedisIn(s *store.Store) Redis { return Redis{s.First().Runner(script)} }

// SignIn implements [Records].
func (r Redis) SignIn(ctx context.Context, name string) (sealed []byte, _ error) {
	reply, err := r.runner.Call(ctx, "read_sign_in", name)
	reply.Scan(&sealed)
	return sealed, withoutHosts(err)
}

// SwapSignIn implements [Records].
func (r Redis) SwapSignIn(ctx context.Context, name string, old, next []byte) (swapped bool, _ error) {
	reply, err := r.runner.Call(ctx, "swap_sign_in", name, string(old), string(next))
	reply.Scan(&swapped)
	return swapped, withoutHosts(err)
}

// withoutHosts drops the cause of an outage, because that names hosts and a tenant may see the error.
// The log has the cause.
func withoutHosts(err error) error {
	if errors.Is(err, store.ErrUnavailable) {
		return store.ErrUnavailable
	}
	return err
}
