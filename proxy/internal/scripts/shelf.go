package scripts

import (
	"crypto/sha1"
	"encoding/base64"
	"encoding/hex"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// A proxy cannot run a script by its digest without knowing the source, and Redis does not give that back.
// So each source is put on a shard, as the comment of a library, for the pool's other proxies and for later ones.

const (
	// The two kinds are bounded apart, so that scripts made up for one EVAL displace none from SCRIPT LOAD.
	loadedPrefix    = fence.ScriptPrefix + "loaded_"
	evaluatedPrefix = fence.ScriptPrefix + "evaluated_"
	sourceComment   = "\n--"

	maxShelved      = 512
	maxShelvedBytes = 256 << 10
	// countEvery is how often a shard's sources are counted, and maxPerMinute how many EVAL brings there.
	countEvery   = 64
	maxPerMinute = 128
)

type shelf struct {
	mutex sync.Mutex
	count map[string]int // by prefix
	// recent is the number of EVAL's since a time.
	recent int
	since  time.Duration
}

func shelves(p *pool.Pool) bool { return !p.IsCluster && !p.Config.Twemproxy }

// admit reports whether a source is put on a shard, and whether those there must be counted.
func (s *shelf) admit(prefix string, now time.Duration) (admitted, counts bool) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if now-s.since >= time.Minute {
		s.recent, s.since = 0, now
	}
	if prefix == evaluatedPrefix {
		if s.recent++; s.recent > maxPerMinute {
			return false, false
		}
	}
	if s.count == nil {
		s.count = map[string]int{}
	}
	s.count[prefix]++
	return true, s.count[prefix]%countEvery == 1
}

// shelve does not wait. A shard that is full or denies FUNCTION leaves the other proxies to answer NOSCRIPT.
func (c *Cache) shelve(p *pool.Pool, script *code, prefix string) {
	if !shelves(p) || len(script.source) > maxShelvedBytes {
		return
	}
	admitted, counts := c.shelf.admit(prefix, p.Loop.Clock())
	if !admitted {
		return
	}
	script.isShelved.Store(true)
	l := p.AnyShard().Shared(link.Default)
	if counts {
		l.Ask(func(listing outcome.Reply) { thinOut(l, listing.Decode().Elements, prefix+script.name) }, "FUNCTION", "LIST", "LIBRARYNAME", prefix+"*")
	}
	l.Tell("FUNCTION", "LOAD", "REPLACE", encodeSource(prefix+script.name, script.source))
}

func encodeSource(library, source string) string {
	return "#!lua name=" + library + "\nredis.register_function('" + library + "', function() end)" + sourceComment + base64.StdEncoding.EncodeToString([]byte(source))
}

func decodeSource(library string) ([]byte, error) {
	_, text, _ := strings.Cut(library, sourceComment)
	return base64.StdEncoding.DecodeString(strings.TrimSpace(text))
}

// thinOut deletes sources at random, to make room for those that come until the next count.
func thinOut(l *link.Link, libraries []resp.Value, spared string) {
	for _, index := range rand.Perm(len(libraries))[:max(len(libraries)+countEvery-maxShelved, 0)] {
		if name, _ := libraries[index].Field("library_name"); name.String() != spared {
			l.Tell("FUNCTION", "DELETE", name.String())
		}
	}
}

// fetch brings into the cache those of some scripts that it lacks and a shard has.
func (c *Cache) fetch(t *task.Task, digests ...[]byte) {
	var wanted [][]byte
	for _, digest := range digests {
		id, err := hex.AppendDecode(nil, digest)
		for _, s := range t.Pool().Shards {
			if err == nil && len(id) == sha1.Size && !s.Down && shelves(t.Pool()) && c.lookUp(digest) == nil {
				t.SendOn(s.Shared(link.Default), "FUNCTION", "LIST", "WITHCODE", "LIBRARYNAME", fence.ScriptPrefix+"*_"+hex.EncodeToString(id))
				wanted = append(wanted, id)
			}
		}
	}
	for i, listing := range t.Collect() {
		library, _ := listing.At(0).Field("library_code")
		if source, err := decodeSource(library.String()); err == nil && len(listing.Elements) > 0 && sha1.Sum(source) == [sha1.Size]byte(wanted[i]) {
			c.remember(source).isShelved.Store(true)
		}
	}
}

// clearShelf follows SCRIPT FLUSH.
func clearShelf(t *task.Task) {
	if !shelves(t.Pool()) {
		return
	}
	shards := t.Pool().Shards
	for i, listing := range t.Broadcast("FUNCTION", "LIST", "LIBRARYNAME", fence.ScriptPrefix+"*") {
		for _, library := range listing.Elements {
			name, _ := library.Field("library_name")
			t.Send(shards[i], "FUNCTION", "DELETE", name.String())
		}
	}
	t.CollectRaw() // One that stays only lets a script run that a client has flushed.
}
