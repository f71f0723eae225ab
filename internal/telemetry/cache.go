package telemetry

import "sync"

// maxCachedLabels bounds a labelCache. A full cache is emptied, and fills again with the series that are in use.
const maxCachedLabels = 4096

// labelCache keeps the labels of each series, because building them costs several times as much as recording a value.
type labelCache[K comparable, V any] struct {
	mu     sync.RWMutex
	values map[K]V
}

// get returns the labels for a key, and builds them if they are not cached.
func (c *labelCache[K, V]) get(key K, build func(K) V) V {
	c.mu.RLock()
	value, ok := c.values[key]
	c.mu.RUnlock()
	if ok {
		return value
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.values == nil || len(c.values) == maxCachedLabels {
		c.values = map[K]V{}
	}
	c.values[key] = build(key)
	return c.values[key]
}
