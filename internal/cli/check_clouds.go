package cli

import (
	"context"
	"maps"
	"slices"

	"github.com/runnel-dev/runnel/internal/config"
)

// checkSignIns gets a credential for each cloud that an agent uses. Only a model can tell whether that is accepted.
func (c *checker) checkSignIns(ctx context.Context, cfg *config.Config) {
	for _, name := range slices.Sorted(maps.Keys(cfg.Providers)) {
		provider := cfg.Providers[name]
		// That is reported with its agents.
		if provider.Session == nil || !cfg.UsesProvider(name) || provider.Check() != nil {
			continue
		}
		credential, err := provider.Session.Credential(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			c.report(finding{Level: "error", Subject: "provider " + name, Message: err.Error()})
		default:
			message := credential.Address.Host + credential.Parent + ", with " + provider.CredentialOrigin()
			c.report(finding{Level: "ok", Subject: "provider " + name, Message: message})
		}
	}
}
