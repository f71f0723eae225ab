package app

import (
	"slices"

	"github.com/runnel-dev/runnel/internal/config"
)

// assumedLimit returns the memory limit of an outside Redis that states none, or 0 if the file gives none either.
func assumedLimit(settings config.Store) int64 {
	if !settings.MaxMemorySet {
		return 0
	}
	return int64(settings.MaxMemory)
}

// setMaxMemory puts store.max_memory in force.
func (a *App) setMaxMemory(settings config.Store) {
	if a.ownStore != nil {
		a.ownStore.SetMaxMemory(int64(settings.MaxMemory))
	} else {
		a.store.SetMaxMemory(assumedLimit(settings))
	}
}

// needRestart names the store's settings that differ from those in force, and that no reload can change.
func needRestart(inForce, wanted config.Store) (names []string) {
	for name, differs := range map[string]bool{
		"store.partitions":       wanted.Partitions != inForce.Partitions,
		"store.wait_replicas":    wanted.WaitReplicas != inForce.WaitReplicas,
		"store.allow_volatile":   wanted.AllowVolatile != inForce.AllowVolatile,
		"store.lease":            wanted.Lease != inForce.Lease,
		"store.prefix":           wanted.Prefix != inForce.Prefix,
		"store.tls":              wanted.TLS != inForce.TLS,
		"store.password_file":    wanted.PasswordFile != inForce.PasswordFile,
		"store.allow_unmeasured": wanted.AllowUnmeasured != inForce.AllowUnmeasured,
	} {
		if differs {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
