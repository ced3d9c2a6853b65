package transaction

import (
	"slices"

	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// Watch is a client's WATCH: a private link to each shard of the watched keys.
// Only WATCH and the transaction take them, each in a task.
type Watch struct {
	keys      [][]byte
	sizeBytes int
	shards    []*watchedShard
	void      bool
	// failure is set if a key could not be watched, and dooms the transaction.
	failure error
}

// watchedShard notices no change once its link's connection or its pool's placement is another.
type watchedShard struct {
	*pool.Shard
	link       *link.Link
	connection int
	epoch      uint64
	key        []byte // the first one watched there
}

// Keys are those that have been watched. A nil watch has none.
func (w *Watch) Keys() [][]byte {
	if w == nil {
		return nil
	}
	return w.keys
}

func (w *Watch) on(t *task.Task, key []byte) *watchedShard {
	owner := t.Pool().Owner(key)
	if index := slices.IndexFunc(w.shards, func(s *watchedShard) bool { return s.Shard == owner }); index >= 0 {
		return w.shards[index]
	}
	l := t.LinkTo(owner)
	if l.Role != link.Tracking { // Those are private already, and must see the client's reads.
		l = owner.Borrow(t.State())
	}
	w.shards = append(w.shards, &watchedShard{owner, l, l.Connection(), owner.Pool.Placement.Epoch(), key})
	return w.shards[len(w.shards)-1]
}

// Add is WATCH, for a command that owns its bytes.
func (w *Watch) Add(t *task.Task, cmd *call.Call) outcome.Reply {
	keys := cmd.Args[1:]
	if w.sizeBytes += len(cmd.Encoded) + len(keys)*queuedOverheadBytes; w.sizeBytes > resp.MaxRequestBytes {
		w.failure = errTooManyWatched
		return outcome.Error(errTooManyWatched)
	}
	w.keys = append(w.keys, keys...)
	words := map[*watchedShard][]string{}
	for _, key := range keys {
		s := w.on(t, key)
		words[s] = append(words[s], string(key))
	}
	for _, s := range w.shards {
		if words[s] != nil && !s.link.Discarded() { // Or else EXEC will find the watch void.
			s.link.Switch(t.State())
			t.SendOn(s.link, append([]string{"WATCH"}, words[s]...)...)
		}
	}
	for _, reply := range t.CollectRaw() {
		if w.void = w.void || reply.IsError(); reply.IsError() && reply.Failure.Redirect() == nil { // After a redirect, EXEC has the client try again.
			return reply
		}
	}
	return outcome.OK
}

// HeldBytes is roughly the memory that the watch keeps.
func (w *Watch) HeldBytes() int { return w.sizeBytes }

// Void has the transaction fail as if a key had changed.
func (w *Watch) Void() { w.void = true }

// holds reports whether the shards would still notice a change of the watched keys.
func (w *Watch) holds(p *pool.Pool) bool {
	return !w.void && !slices.ContainsFunc(w.shards, func(s *watchedShard) bool {
		// A cluster's node counts a key's migration as a change.
		placed := s.Pool.Placement.Epoch() == s.epoch || s.InCluster
		return s.link.Connection() != s.connection || p.Owner(s.key) != s.Shard || !placed
	})
}

// Intact asks each shard, by an empty transaction, whether a watched key has changed.
func (w *Watch) Intact(t *task.Task) bool {
	if !w.holds(t.Pool()) {
		return false
	}
	for _, s := range w.shards {
		t.Forward(s.link, call.Transaction())
	}
	return !slices.ContainsFunc(t.CollectRaw(), func(reply outcome.Reply) bool { return reply.IsNull() || reply.IsError() })
}

// End is UNWATCH.
func (w *Watch) End() {
	for _, s := range w.shards {
		if s.link.Connected() {
			s.link.Tell("UNWATCH")
		}
		if s.link.Role != link.Tracking {
			s.link.Return()
		}
	}
}
