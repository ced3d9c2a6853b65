package scripts

import (
	"bytes"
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
	overheadBytes = 512
)

var scriptLoad = command.Named("script|load")

// Cache remembers the scripts that have passed through a pool, and what has been learned of them. All loops share it.
type Cache struct {
	mutex     sync.RWMutex
	byDigest  map[string]*code
	bySource  map[string]*code
	sizeBytes int

	functions functionCatalog
	shelf     shelf
	strays    strays
	placement placementOptions
}

// Prepare remembers the script that a command would leave in one Redis's cache,
// or returns the one that it calls by digest. It is how a link uses the cache.
func (c *Cache) Prepare(cmd *call.Call) (source string) {
	switch {
	case cmd.Generated:
	case call.Has(cmd.Spec, call.ByDigest):
		return c.Source(cmd.Args[1])
	case cmd.Spec == scriptLoad:
		c.Remember(cmd.Args[2])
	case call.Has(cmd.Spec, call.RunsScript) && !call.Has(cmd.Spec, call.CallsFunction) && isWellFormed(cmd):
		c.Remember(cmd.Args[1])
	}
	return ""
}

func isWellFormed(cmd *call.Call) bool {
	keys, _ := cmd.ScriptArguments()
	return keys != nil
}

// Remember makes room by forgetting scripts at random; the shards keep theirs.
func (c *Cache) Remember(source []byte) { c.remember(source) }

func (c *Cache) remember(source []byte) *code {
	c.mutex.RLock()
	known := c.bySource[string(source)]
	c.mutex.RUnlock()
	if known != nil {
		return known
	}
	id := sha1.Sum(source)
	added := &code{source: string(source), name: hex.EncodeToString(id[:])}
	if len(source) > maxScriptBytes {
		return added
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if known := c.byDigest[added.name]; known != nil {
		return known
	}
	c.sizeBytes += len(source) + overheadBytes
	for _, other := range c.byDigest {
		if c.sizeBytes <= maxCacheBytes {
			break
		}
		c.sizeBytes -= len(other.source) + overheadBytes
		delete(c.byDigest, other.name)
		delete(c.bySource, other.source)
	}
	if c.byDigest == nil {
		c.byDigest, c.bySource = map[string]*code{}, map[string]*code{}
	}
	c.byDigest[added.name], c.bySource[added.source] = added, added
	return added
}

// lookUp takes a digest as clients spell it.
func (c *Cache) lookUp(digest []byte) *code {
	c.mutex.RLock()
	defer c.mutex.RUnlock()
	if known := c.byDigest[string(digest)]; known != nil || len(digest) != hex.EncodedLen(sha1.Size) {
		return known
	}
	return c.byDigest[string(bytes.ToLower(digest))]
}

// Source returns the script with a digest, or nothing.
func (c *Cache) Source(digest []byte) string {
	if known := c.lookUp(digest); known != nil {
		return known.source
	}
	return ""
}

func (c *Cache) forgetAll() {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.byDigest, c.bySource, c.sizeBytes = nil, nil, 0
}

// Len counts the scripts that are remembered.
func (c *Cache) Len() int {
	c.mutex.RLock()
	defer c.mutex.RUnlock()
	return len(c.byDigest)
}
