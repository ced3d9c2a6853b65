package proxy

import (
	"crypto/sha1"
	"encoding/hex"
	"sync"
)

// scriptCache remembers the scripts that have passed through, so that a shard
// which lacks one can be given it. All loops share it.
type scriptCache struct {
	mutex     sync.RWMutex
	bodies    map[scriptID]string
	sizeBytes int
}

type scriptID [sha1.Size]byte

const scriptOverheadBytes = 64

// remember makes room by forgetting scripts at random; the shards keep theirs.
func (s *scriptCache) remember(body []byte) {
	id := scriptID(sha1.Sum(body))
	if _, known := s.body(id); known || len(body) > maxCachedScriptBytes {
		return
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if _, known := s.bodies[id]; known {
		return
	}
	s.sizeBytes += len(body) + scriptOverheadBytes
	for other, otherBody := range s.bodies {
		if s.sizeBytes <= maxScriptCacheBytes {
			break
		}
		s.sizeBytes -= len(otherBody) + scriptOverheadBytes
		delete(s.bodies, other)
	}
	if s.bodies == nil {
		s.bodies = map[scriptID]string{}
	}
	s.bodies[id] = string(body)
}

func (s *scriptCache) body(id scriptID) (body string, known bool) {
	s.mutex.RLock()
	defer s.mutex.RUnlock()
	body, known = s.bodies[id]
	return body, known
}

// named is body for the id as clients spell it.
func (s *scriptCache) named(digest []byte) (id scriptID, body string, known bool) {
	if len(digest) != hex.EncodedLen(len(id)) {
		return id, "", false
	}
	if _, err := hex.Decode(id[:], digest); err != nil {
		return id, "", false
	}
	body, known = s.body(id)
	return id, body, known
}

func (s *scriptCache) forgetAll() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.bodies, s.sizeBytes = nil, 0
}
