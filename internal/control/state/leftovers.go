package state

import (
	"slices"

	"keyway/router"
)

// SetFormer notes a move's other placement, unless the record's format has no room for it.
func (r *Record) SetFormer(other *router.Placement) {
	if !r.Outdated() {
		r.Former = other
	}
}

// OtherPlacement is the one that explains the strays: where the present move is going,
// or else [Record.Former]. It is nil if a record of version 3 has lost it.
func (r Record) OtherPlacement() *router.Placement {
	if job := r.Job; job != nil && job.Move != nil && job.Move.To != nil && job.Phase != Checking {
		return job.Move.To
	}
	return r.Former
}

// Untidy lists the strays, and the targets that are about to be: a proxy may learn late that the copy has begun.
func (r Record) Untidy() []string {
	if job := r.Job; job != nil && job.Move != nil && job.Phase == Checking {
		return slices.Concat(r.Strays, job.Move.Targets)
	}
	return r.Strays
}

// Leftovers returns a test for the keys on a shard that a move has put or left there,
// and whose owner has the real ones: the other placement gives them to this shard,
// and the present one to another. Only these may be deleted. Any other key that a
// shard does not own is misplaced, and may be the only one of its name.
func (r Record) Leftovers(shard string) func(key []byte) bool {
	other := r.OtherPlacement()
	if other == nil || !slices.Contains(r.Strays, shard) {
		return func([]byte) bool { return false }
	}
	present := r.Placement
	here, there := slices.Index(present.Shards(), shard), slices.Index(other.Shards(), shard)
	return func(key []byte) bool {
		owner := present.Shard(key)
		return owner >= 0 && owner != here && there >= 0 && other.Shard(key) == there
	}
}

// spareLeftoversOf is for a shard that has lost its data. The leftovers of its keys may be
// the only copies now, so they are not to be swept, and count as misplaced from here on.
func (r *Record) spareLeftoversOf(owner string) {
	if r.Former == nil {
		return
	}
	plan := router.Compare(r.Former, r.Placement, nil)
	r.Strays = slices.DeleteFunc(r.Strays, func(stray string) bool { return slices.Contains(plan.Targets(stray), owner) })
}
