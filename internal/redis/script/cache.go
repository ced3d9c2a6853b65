package script

import (
	"container/list"
	"crypto/sha1"
	"encoding/hex"

	"keyway/internal/redis/lua"
	"keyway/internal/redis/reply"
)

const (
	// MaxEvictableBytes bounds the scripts that only EVAL has brought. The latest stays, whatever its size.
	MaxEvictableBytes = 16 << 20
	// overheadBytes is what the shortest script takes.
	overheadBytes = 512
)

// scriptCache holds the compiled scripts. As in Redis 7.4, one from SCRIPT LOAD stays until
// a flush, and those from EVAL make way for each other, the least recently used first.
// A proxy relies on the first rule: it sends SCRIPT LOAD ahead of EVALSHA, and never retries.
type scriptCache struct {
	byDigest  map[string]*Program
	evictable *list.List // of *Program, the most recently used first
	usage     Usage
}

// Usage describes the cached scripts. Sizes are estimates of the compiled code.
type Usage struct {
	Count int
	// LoadedBytes is for the scripts from SCRIPT LOAD, and EvictableBytes for the others.
	LoadedBytes, EvictableBytes int
	// Evictions counts from the engine's start.
	Evictions int
}

func digest(source []byte) (name [2 * sha1.Size]byte) {
	sum := sha1.Sum(source)
	hex.Encode(name[:], sum[:])
	return name
}

// FlushScripts forgets the scripts, and the settings that they gave to cjson.
func (e *Engine) FlushScripts() {
	e.scripts = scriptCache{map[string]*Program{}, list.New(), Usage{Evictions: e.scripts.usage.Evictions}}
	e.scriptGlobals = e.newGlobals(e.scriptAPI())
}

// Usage returns what the cached scripts take.
func (e *Engine) Usage() Usage { return e.scripts.usage }

// Script returns the script with a digest in lower case, or nil. Asking counts as a use,
// so that a script that SCRIPT EXISTS has found is the last to go.
func (e *Engine) Script(digest []byte) *Program {
	program := e.scripts.byDigest[string(digest)]
	if program != nil && program.recency != nil {
		e.scripts.evictable.MoveToFront(program.recency)
	}
	return program
}

// CompileScript returns the script for EVAL, and caches it for as long as there is room.
func (e *Engine) CompileScript(source []byte) (*Program, error) {
	name := digest(source)
	if known := e.Script(name[:]); known != nil {
		return known, nil
	}
	flags, body, err := parseScriptHeader(string(source))
	if err != nil {
		return nil, err
	}
	function, err := lua.Compile("@user_script", body, e.scriptGlobals)
	if err != nil {
		return nil, reply.Errorf("ERR Error compiling script (new function): %s", err)
	}
	program := &Program{Name: string(name[:]), Flags: flags, function: function, sizeBytes: overheadBytes + len(source) + lua.CodeBytes(function)}
	e.scripts.add(program)
	return program, nil
}

// KeepScript exempts what [Engine.CompileScript] has just returned from eviction, unless
// such scripts would then take more than maxBytes. It reports whether the script is exempt.
func (e *Engine) KeepScript(program *Program, maxBytes int64) bool {
	c := &e.scripts
	if program.recency != nil && int64(c.usage.LoadedBytes+program.sizeBytes) <= maxBytes {
		c.unlist(program)
		c.usage.LoadedBytes += program.sizeBytes
	}
	return program.recency == nil
}

func (c *scriptCache) add(program *Program) {
	for c.evictable.Len() > 0 && c.usage.EvictableBytes+program.sizeBytes > MaxEvictableBytes {
		oldest := c.evictable.Back().Value.(*Program)
		c.unlist(oldest)
		delete(c.byDigest, oldest.Name)
		c.usage.Evictions++
	}
	c.byDigest[program.Name], program.recency = program, c.evictable.PushFront(program)
	c.usage.Count = len(c.byDigest)
	c.usage.EvictableBytes += program.sizeBytes
}

func (c *scriptCache) unlist(program *Program) {
	c.evictable.Remove(program.recency)
	program.recency = nil
	c.usage.EvictableBytes -= program.sizeBytes
}
