package outage

import (
	"context"
	"embed"
	"time"

	"github.com/runnel-dev/runnel/internal/fleet/peers"
	"github.com/runnel-dev/runnel/internal/store"
)

// This file holds what the workers share: whose call is the next probe, and that an outage is over.

//go:embed lua
var luaFiles embed.FS

var script = store.NewScript(store.Source{Dir: "internal/fleet/outage", Files: luaFiles})

// recovered announces the name of a model or tool that was down and has answered.
const recovered peers.Announcement[string] = "recovered"

// takeFleetProbe returns 0 if this worker may probe, and then keeps all others from doing so for a
// pause. Otherwise it returns how long it is until any worker may.
func (w *Watch) takeFleetProbe(ctx context.Context, name string, pause time.Duration) (wait time.Duration, _ error) {
	reply, err := w.runner.Call(ctx, "take_probe", name, store.Millis(pause))
	reply.Scan(&wait)
	return wait, err
}
