package mcppool

import (
	"cmp"
	"log/slog"
	"slices"
)

// Option configures a [Pool].
type Option func(*Pool)

// WithLogger reports lost connections and unusable tools. The default is silence.
func WithLogger(logger *slog.Logger) Option {
	return func(p *Pool) { p.logger = logger }
}

// WithTenants names the tenants to keep warm connections for, in place of
// [DefaultTenant]. Other tenants connect on first use.
func WithTenants(tenants ...string) Option {
	return func(p *Pool) {
		p.tenants = nil
		for _, tenant := range tenants {
			tenant = cmp.Or(tenant, DefaultTenant)
			if !slices.Contains(p.tenants, tenant) {
				p.tenants = append(p.tenants, tenant)
			}
		}
	}
}

// WithSecretHook tells hook of every token fetched at run time, before its first
// use, so that the application can redact it. It may be told of one many times,
// from many goroutines.
func WithSecretHook(hook func(secret string)) Option {
	return func(p *Pool) { p.onSecret = hook }
}

// WithLockDir sets the directory of the files through which processes share write locks. The default is a private
// one under [os.TempDir].
func WithLockDir(dir string) Option {
	return func(p *Pool) { p.lockDir = dir }
}
