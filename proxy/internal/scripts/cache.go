package scripts

import (
	"crypto/sha1"
	"encoding/hex"
	"sync"

	"keyway/internal/redis/command"
	"keyway/proxy/internal/call"
)

const (
	maxCacheBytes  = 64 << 20
	maxScriptBytes = maxCacheBytes / 4
	// overheadBytes is roughly what a script costs to keep, beyond its source.
	overheadBytes = 64
)

var scriptLoad = command.Named("script|load")

// Cache remembers the scripts that have passed through a pool. All loops share it.
type Cache struct {
	mutex     sync.RWMutex
	sources   map[[sha1.Size]byte]string
	sizeBytes int
}

// Prepare remembers the script that a command would leave in one Redis's cache,
// or returns the one that it calls by digest. It is how a link uses the cache.
func (c *Cache) Prepare(cmd *call.Call) (source string) {
	switch {
	case call.Has(cmd.Spec, call.ByDigest):
		return c.Source(cmd.Args[1])
	case cmd.Spec == scriptLoad:
		c.Remember(cmd.Args[2])
	case !call.Has(cmd.Spec, call.RunsScript) || call.Has(cmd.Spec, call.CallsFunction):
	case string(cmd.Args[2]) == "0" || len(cmd.KeyIndexes()) > 0:
		c.Remember(cmd.Args[1])
	}
	return ""
}

// Remember makes room by forgetting scripts at random; the shards keep theirs.
func (c *Cache) Remember(source []byte) {
	id := sha1.Sum(source)
	if c.lookUp(id) != "" || len(source) > maxScriptBytes {
		return
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if _, known := c.sources[id]; known {
		return
	}
	c.sizeBytes += len(source) + overheadBytes
	for other, otherSource := range c.sources {
		if c.sizeBytes <= maxCacheBytes {
			break
		}
		c.sizeBytes -= len(otherSource) + overheadBytes
		delete(c.sources, other)
	}
	if c.sources == nil {
		c.sources = map[[sha1.Size]byte]string{}
	}
	c.sources[id] = string(source)
}

func (c *Cache) lookUp(id [sha1.Size]byte) string {
	c.mutex.RLock()
	defer c.mutex.RUnlock()
	return c.sources[id]
}

// Source returns the script with a digest as clients spell it, or nothing.
func (c *Cache) Source(digest []byte) string {
	var id [sha1.Size]byte
	if len(digest) != hex.EncodedLen(len(id)) {
		return ""
	}
	if _, err := hex.Decode(id[:], digest); err != nil {
		return ""
	}
	return c.lookUp(id)
}

func (c *Cache) forgetAll() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.sources, c.sizeBytes = nil, 0
}
