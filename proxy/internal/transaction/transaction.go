// Package transaction keeps a client's MULTI and WATCH. No shard sees any of a transaction
// before EXEC, and then all of it as one unit, so it can share a link and a refusal leaves
// nothing behind. Only WATCH needs a private link.
package transaction

import (
	"errors"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

const (
	errSpans = resp.ServerError("EXECABORT Transaction discarded because its keys may be on different shards: " + pool.FixByHashTag)
	// queuedOverheadBytes is roughly what an argument costs to keep, beyond its bytes.
	queuedOverheadBytes = 64
	// callOverheadBytes is the same for a command.
	callOverheadBytes = 128
)

// Queue is what a client has sent since MULTI.
type Queue struct {
	Commands  []*call.Call
	SizeBytes int
	// FirstKey is one that all others must stay with.
	FirstKey []byte
	// Failure is EXEC's error, once the transaction cannot succeed.
	Failure error
	// NeedsTask says that EXEC is more than sending the commands down the usual link.
	NeedsTask bool

	// denials are the results, by place, of the commands that the user may not run.
	denials map[int]error
}

// Begin is MULTI, for a client whose watch may be nil.
func Begin(watch *Watch) *Queue {
	if watch == nil {
		return new(Queue)
	}
	return &Queue{FirstKey: watch.key, Failure: watch.failure, NeedsTask: true}
}

// Add queues a command that owns its bytes, or says why not.
func (q *Queue) Add(p *pool.Pool, cmd *call.Call) error {
	if q.SizeBytes += len(cmd.Encoded) + len(cmd.Args)*queuedOverheadBytes; q.SizeBytes > resp.MaxRequestBytes {
		return resp.ServerError("ERR a transaction may not queue more than 1 GB")
	}
	if q.Failure != nil {
		return nil
	}
	for _, key := range cmd.Keys() {
		if q.FirstKey == nil {
			q.FirstKey = key
		} else if !p.Together(q.FirstKey, key) {
			return pool.ErrKeysApart
		}
	}
	q.Commands = append(q.Commands, cmd)
	q.NeedsTask = q.NeedsTask || !cmd.Spec.HasKeys() || call.Has(cmd.Spec, call.CallsFunction)
	return nil
}

// HeldBytes is roughly the memory that the queue keeps.
func (q *Queue) HeldBytes() int {
	if q.Commands == nil {
		return 0
	}
	return q.SizeBytes + len(q.Commands)*callOverheadBytes
}

// Doom has EXEC fail, because a command has been refused.
func (q *Queue) Doom(refusal error) {
	if q.Failure != nil {
		return
	}
	if q.Commands, q.Failure = nil, command.ErrDoomed; errors.Is(refusal, pool.ErrKeysApart) {
		q.Failure = errSpans
	}
}

// Deny has the command at a place fail alone at EXEC, as in Redis. A PING that nobody runs stands in for it.
func (q *Queue) Deny(place int, denial error) {
	if q.denials == nil {
		q.denials = map[int]error{}
	}
	q.Commands[place], q.denials[place], q.NeedsTask = call.New("PING"), denial, true
	q.Commands[place].AtProxy = true
}

// Denied reports whether [Queue.Deny] has been called for a place.
func (q *Queue) Denied(place int) bool { return q.denials[place] != nil }

// Owner returns the transaction's shard. It looks at every key again, and sets Failure if a move has parted them.
func (q *Queue) Owner(p *pool.Pool) *pool.Shard {
	if q.FirstKey == nil {
		return p.AnyShard()
	}
	for _, queued := range q.Commands {
		for _, key := range queued.Keys() {
			if !p.Together(q.FirstKey, key) {
				q.Failure = errSpans
			}
		}
	}
	return p.Owner(q.FirstKey)
}

// Exec sends a transaction to its shard, on the watch's link if there is one, and returns the shard's reply.
func Exec(t *task.Task, exec *call.Call, owner *pool.Shard, watch *Watch) outcome.Reply {
	aborted, l := outcome.Of(resp.AppendNullArray(nil, t.State().Protocol)), t.LinkTo(owner)
	if watch != nil {
		if l = watch.link; !watch.holds(t.Pool()) {
			return aborted
		}
		l.Switch(t.State())
	}
	if reply := t.Exchange(l, exec); reply.Failure.Redirect() == nil {
		return reply
	}
	return aborted
}

// Complete adds the proxy's part to the results of a shard's EXEC. resultOf is given each command
// in order, with the shard's result or with nil if it is one at the proxy.
func (q *Queue) Complete(executed outcome.Reply, resultOf func(cmd *call.Call, result []byte) []byte) outcome.Reply {
	if resp.Kind(executed.Raw[0]) != resp.KindArray || executed.IsNull() {
		return executed
	}
	_, results := resp.Header(executed.Raw)
	reply := resp.AppendArrayHeader(nil, len(q.Commands))
	for place, queued := range q.Commands {
		var result []byte
		switch {
		case q.Denied(place):
			result = outcome.Error(q.denials[place]).Raw
		case queued.AtProxy:
			result = resultOf(queued, nil)
		case len(results) == 0:
			return outcome.Failed("ERR the shard's reply to EXEC is too short", outcome.MaybeApplied)
		default:
			if result, results = resp.Next(results); !resp.IsError(result) {
				result = resultOf(queued, result)
			}
		}
		reply = append(reply, result...)
	}
	return outcome.Of(reply)
}

// Watch is a client's WATCH: a private link to the shard of the watched keys.
// Only WATCH and the transaction take it, each in a task.
type Watch struct {
	link *link.Link
	key  []byte // the first one watched
	// The watch is void once the link's connection or the placement is another.
	connection int
	epoch      uint64
	void       bool
	// failure is set if a key could not be watched, and dooms the transaction.
	failure error
}

// NewWatch returns a watch for keys that stay with one.
func NewWatch(s task.Session, key []byte) *Watch {
	owner := s.Pool().Owner(key)
	l := s.LinkTo(owner)
	if l.Role != link.Tracking { // Those are private already, and must see the client's reads.
		l = owner.Borrow(s.State())
	}
	return &Watch{link: l, key: key, connection: l.Connection(), epoch: owner.Pool.Placement.Epoch()}
}

// Add is WATCH.
func (w *Watch) Add(t *task.Task, cmd *call.Call) outcome.Reply {
	for _, key := range cmd.Args[1:] {
		if !t.Pool().Together(w.key, key) {
			w.failure = errSpans
			return outcome.Error(pool.ErrKeysApart)
		}
	}
	if w.link.Discarded() { // EXEC will find the watch void.
		return outcome.OK
	}
	w.link.Switch(t.State())
	reply := t.Exchange(w.link, cmd)
	if w.void = w.void || reply.IsError(); reply.Failure.Redirect() != nil { // EXEC will have the client try again.
		return outcome.OK
	}
	return reply
}

// HeldBytes is roughly the memory that the watch keeps.
func (w *Watch) HeldBytes() int { return len(w.key) }

// Void has the transaction fail as if a key had changed.
func (w *Watch) Void() { w.void = true }

// holds reports whether the shard would still notice a change of the watched keys.
func (w *Watch) holds(p *pool.Pool) bool {
	owner := p.Owner(w.key)
	// A cluster's node counts a key's migration as a change.
	placed := owner.Pool.Placement.Epoch() == w.epoch || owner.InCluster
	return !w.void && w.link.Connection() == w.connection && w.link.Group() == &owner.Group && placed
}

// End is UNWATCH.
func (w *Watch) End() {
	if w.link.Connected() {
		w.link.Tell("UNWATCH")
	}
	if w.link.Role != link.Tracking {
		w.link.Return()
	}
}
