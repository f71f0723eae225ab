package cli

import (
	"context"
	"maps"
	"slices"

	"github.com/runnel-dev/runnel/internal/config"
)

// checkCloudCredentials obtains a credential for each cloud that an agent uses. Whether the cloud accepts that
// credential shows only when a model is called, which --models does.
func (c *checker) checkCloudCredentials(ctx context.Context, cfg *config.Config) {
	for _, name := range slices.Sorted(maps.Keys(cfg.Providers)) {
		provider := cfg.Providers[name]
		if provider.Session == nil || !cfg.UsesProvider(name) {
			continue
		}
		if provider.Check() != nil {
			continue // checkAgents has reported this
		}
		credential, err := provider.Session.Credential(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			c.report(levelError, "provider "+name, err.Error())
		default:
			message := credential.Address.Host + credential.Parent + ", with " + provider.CredentialOrigin()
			c.report(levelOK, "provider "+name, message)
		}
	}
}
