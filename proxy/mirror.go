package proxy

import "keyway/conf"

// mirrorPolicy says which commands are repeated on another pool.
type mirrorPolicy struct{}

func newMirrorPolicy(conf.Pool, *policy) (mirrorPolicy, error) { return mirrorPolicy{}, nil }

// mirrorShared is what all loops know of a pool's mirror, and mirrorState one loop's own.
type (
	mirrorShared struct{}
	mirrorState  struct{ mirroring bool }
)

// applyMirror brings the loop under a new policy, or its first.
func (p *pool) applyMirror() {}

// mirror sees each command that is accepted while the pool is mirroring.
func (c *client) mirror(*request, call) {}
