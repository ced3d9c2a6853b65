package hot

import (
	"slices"

	"keyway/proxy/internal/claim"
)

func (v *keyView) isAmong(keys *claim.Keys) bool { return keys.Covers(claim.HashOf([]byte(v.Name))) }

// Claimed sends the reads of copies to their originals now, where a claim can drain them.
func (l *Loop) Claimed(keys *claim.Keys) {
	if l.set != nil && slices.ContainsFunc(l.set.views, func(v *keyView) bool { return v.isAmong(keys) }) {
		l.RecallCopyReads()
	}
}

// Released counts a claim as a write of its keys. The shard's own word of it may come
// later, and a read of several keys would meanwhile get the old copy of one beside the new values of others.
func (l *Loop) Released(keys *claim.Keys) {
	if l.set == nil || keys.ReadOnly {
		return
	}
	for _, view := range l.set.views {
		if view.isAmong(keys) {
			view.gate.BeginWrite()
			view.gate.EndWrite()
		}
	}
}
