package config

import (
	"encoding/base64"
	"slices"
	"strings"

	"github.com/runnel-dev/runnel/internal/config/document"
)

func (l *loader) loadWebhooks(section document.Node, hooks map[string]Webhook) {
	for name, hook := range hooks {
		at := section.Key(name)
		checkName(at, name)
		checkURL(at.Key("url"), hook.URL)
		l.loadWebhookSecrets(at.Key("secret"), hook.Secrets)
		l.found.address(hook.URL)

		notEmpty(at.Key("events"), hook.Events)
		notEmpty(at.Key("tenants"), hook.Tenants)
		notEmpty(at.Key("agents"), hook.Agents)
		if hook.Events == nil {
			hook.Events = []string{RunFinished, RunWaiting, BatchFinished, BatchPaused}
		}
		for i, tenant := range hook.Tenants {
			l.tenant(at.Key("tenants").Index(i), tenant)
		}
		l.checkAgents(at.Key("agents"), hook.Agents)
		if slices.Contains(hook.Agents, "*") {
			hook.Agents = nil
		}
		hooks[name] = hook
	}
	l.Webhooks = hooks
}

func (l *loader) loadWebhookSecrets(at document.Node, secrets []string) {
	notEmpty(at, secrets)
	for i := range secrets {
		secrets[i] = strings.TrimSpace(secrets[i])
		encoded, prefixed := strings.CutPrefix(secrets[i], "whsec_")
		key, err := base64.StdEncoding.DecodeString(encoded)
		if at.Whole() && (!prefixed || err != nil || len(key) < 24) {
			at.Errorf("expected whsec_ and at least 24 bytes in base64, as from: echo whsec_$(openssl rand -base64 32)")
		}
		l.found.credential(secrets[i])
		l.found.credential(encoded)
	}
}
