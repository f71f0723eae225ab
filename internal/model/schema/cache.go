package schema

import "sync"

// maxCachedBytes bounds the total size of the schemas that an outputCache is keyed by.
const maxCachedBytes = 4 << 20

type outputKey struct {
	schema  string
	dialect Dialect
}

// outputCache saves adapting the same schema for each turn of a run. Callers may send any number of different
// schemas, so it empties itself when it is full.
type outputCache struct {
	mu      sync.Mutex
	adapted map[outputKey]Output
	bytes   int
}

var outputs outputCache

func (c *outputCache) get(key outputKey) (Output, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	out, ok := c.adapted[key]
	return out, ok
}

func (c *outputCache) put(key outputKey, out Output) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.adapted == nil || c.bytes+len(key.schema) > maxCachedBytes {
		c.adapted = map[outputKey]Output{}
		c.bytes = 0
	}
	c.adapted[key] = out
	c.bytes += len(key.schema)
}
