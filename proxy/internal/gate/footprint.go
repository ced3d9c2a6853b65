package gate

import (
	"slices"

	"keyway/internal/redis/command"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/claim"
	"keyway/proxy/internal/pool"
)

// Footprint gathers the keys that some commands have in one pool.
type Footprint struct {
	pool     *pool.Pool
	forClaim bool
	whole    bool
	writes   bool
	scripted bool
	// calls means that a function is called, whose library is changed under a claim on the whole pool.
	calls bool
	// mayClaim means that there is a script or a change to the libraries, which may claim keys though it names none.
	mayClaim  bool
	hashes    []claim.Hash
	shards    []*pool.Shard
	hasShards []bool // by index
}

// Reset empties the footprint, for commands of a pool that are to be claimed.
func (f *Footprint) Reset(p *pool.Pool) { f.reset(p, true) }

func (f *Footprint) reset(p *pool.Pool, forClaim bool) {
	if cap(f.hashes) > claim.MaxListed {
		f.hashes = nil
	}
	hasShards := slices.Grow(f.hasShards[:0], len(p.Shards))[:len(p.Shards)]
	clear(hasShards)
	*f = Footprint{pool: p, forClaim: forClaim, hashes: f.hashes[:0], shards: f.shards[:0], hasShards: hasShards}
}

// footprintOf is valid until the next call.
func (g *Gate) footprintOf(from *pool.Pool, cmd *call.Call) *Footprint {
	f := &g.loop.scratch
	f.reset(g.pool, false)
	f.Add(from, cmd)
	return f
}

// Add takes in a command from a client of some pool.
func (f *Footprint) Add(from *pool.Pool, cmd *call.Call) {
	for each := range cmd.Commands() {
		if each.AtProxy {
			continue
		}
		f.writes = f.writes || call.MayWrite(each.Spec)
		f.whole = f.whole || from == f.pool && (from.ReachesAnyKey(each) || call.HidesKeys(each.Spec) || dropsFunctions(each.Spec))
		f.calls = f.calls || from == f.pool && (each.Spec == callFunction || each.Spec == callFunctionToRead)
		opaque := call.IsOpaque(each.Spec)
		f.mayClaim = f.mayClaim || from == f.pool && (opaque || each.Spec == loadLibrary || each.Spec == deleteLibrary)
		roams := opaque && len(f.pool.Shards) == 1 // Nothing keeps a script there to its keys.
		f.whole = f.whole || roams && from == f.pool
		for _, index := range each.KeyIndexes() {
			f.whole = f.whole || roams && from.Home(each.Args[index]) == f.pool
			f.addKey(from, each.Args[index], opaque && each.Script == nil)
		}
		if each.Script != nil {
			f.addScript(from, each.Script)
		}
	}
}

func (f *Footprint) addScript(from *pool.Pool, s *call.Script) {
	for _, key := range s.Keys {
		f.AddKey(from, key)
	}
	if f.scripted = true; s.Widens {
		f.hashes = append(f.hashes, claim.RightToWiden)
	}
}

// AddPool takes in every key.
func (f *Footprint) AddPool() { f.whole, f.writes = true, true }

var (
	flushLibraries, restoreLibraries = command.Named("function|flush"), command.Named("function|restore")
	loadLibrary, deleteLibrary       = command.Named("function|load"), command.Named("function|delete")
	callFunction, callFunctionToRead = command.Named("fcall"), command.Named("fcall_ro")
)

// dropsFunctions reports whether a command may delete a function that a committed transaction has yet to call.
func dropsFunctions(spec *command.Spec) bool {
	return spec == flushLibraries || spec == restoreLibraries
}

// AddKey takes in a key that is only read.
func (f *Footprint) AddKey(from *pool.Pool, key []byte) { f.addKey(from, key, false) }

// addKey allows for scripts, which may use any key that stays with those they name. A claim
// therefore lists its keys' groups too, and a script looks for its own among them.
func (f *Footprint) addKey(from *pool.Pool, key []byte, opaque bool) {
	owner := from.Owner(key)
	if owner.Pool != f.pool {
		return
	}
	if !f.hasShards[owner.Index] {
		f.hasShards[owner.Index], f.shards = true, append(f.shards, owner)
	}
	if f.hashes = append(f.hashes, claim.HashOf(key)); !f.forClaim && !opaque {
		return
	}
	switch affinity := f.pool.Placement.Affinity(key); {
	case opaque:
		f.hashes = append(f.hashes, claim.HashOf(affinity), claim.HashOf(affinity).Group())
	case len(affinity) < len(key):
		f.hashes = append(f.hashes, claim.HashOf(affinity).Group())
	}
}

func (f *Footprint) isEmpty() bool { return !f.whole && !f.mayClaim && len(f.hashes) == 0 }

// Shards own the keys. The caller must not change the list.
func (f *Footprint) Shards() []*pool.Shard {
	if f.whole {
		return f.pool.Shards
	}
	return f.shards
}

// Meets reports whether the commands must take turns with a claim.
func (f *Footprint) Meets(keys *claim.Keys) bool {
	if keys.Scope == claim.Recovery || keys.ReadOnly && !f.writes {
		return false
	}
	return f.whole || f.calls && keys.Scope == claim.WholePool || slices.ContainsFunc(f.hashes, keys.Covers)
}

// Keys returns the footprint as a claim has it.
func (f *Footprint) Keys() *claim.Keys {
	keys := claim.Keys{ReadOnly: !f.writes, Hashes: slices.Clone(f.hashes), Shards: make([]string, len(f.shards))}
	for i, s := range f.shards {
		keys.Shards[i] = s.Name
	}
	if f.whole {
		keys.Scope = claim.WholePool
	}
	if f.scripted {
		keys.Script = claim.Running
	}
	return claim.Index(keys)
}
