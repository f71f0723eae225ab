package mcppool

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/tidwall/gjson"

	"github.com/runnel-dev/runnel/mcppool/internal/wire"
)

// list fetches the connection's tools. While they stay the same, it returns the same *Catalog.
func (sl *slot) list(ctx context.Context, conn *wire.Conn) (*Catalog, error) {
	listed, err := conn.ListTools(ctx)
	if err != nil {
		return nil, fmt.Errorf("list tools: %w", err)
	}
	source := fingerprint(listed, conn)
	if own := sl.state.Load().catalog; own != nil && own.source == source {
		return own, nil
	}

	s := sl.server
	return s.catalogs.get(source, func() *Catalog {
		catalog := newCatalog(&s.Server, listed, conn)
		catalog.source = source
		for _, warning := range catalog.Warnings {
			s.pool.logger.Warn("MCP tool needs attention", "server", s.Name, "warning", warning)
		}
		return catalog
	}), nil
}

// fingerprint hashes everything of a connection that its catalog is built from.
func fingerprint(listed []gjson.Result, conn *wire.Conn) [sha256.Size]byte {
	hash := sha256.New()
	fmt.Fprintf(hash, "%t %q", conn.MirrorsHeaders(), conn.Instructions())
	for _, definition := range listed {
		hash.Write([]byte(definition.Raw))
	}
	return [sha256.Size]byte(hash.Sum(nil))
}

// catalogCache keeps a server's latest catalog, so that all connections which list the same tools share one.
type catalogCache struct {
	// building is held while a catalog is built, so that connections which open together build it only once.
	building sync.Mutex
	latest   atomic.Pointer[Catalog]
}

// get returns the latest catalog if it has the given fingerprint, and otherwise replaces it by a new one.
func (c *catalogCache) get(source [sha256.Size]byte, build func() *Catalog) *Catalog {
	c.building.Lock()
	defer c.building.Unlock()
	catalog := c.latest.Load()
	if catalog == nil || catalog.source != source {
		catalog = build()
		c.latest.Store(catalog)
	}
	return catalog
}
