// Package transaction keeps a client's MULTI and WATCH. No shard sees any of a transaction
// before EXEC, and then all of it as one unit, so it can share a link and a refusal leaves
// nothing behind. Only WATCH needs a private link. Package commit runs those whose keys are apart.
package transaction

import (
	"slices"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

const (
	errTooManyWatched = resp.ServerError("ERR a client may not watch more than 1 GB of keys")
	// queuedOverheadBytes is roughly what an argument costs to keep, beyond its bytes.
	queuedOverheadBytes = 64
	// callOverheadBytes is the same for a command.
	callOverheadBytes = 128
)

// Queue is what a client has sent since MULTI.
type Queue struct {
	Commands  []*call.Call
	SizeBytes int
	// FirstKey is the first that it watches or names.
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
	q := &Queue{Failure: watch.failure, NeedsTask: true}
	if len(watch.keys) > 0 {
		q.FirstKey = watch.keys[0]
	}
	return q
}

// Add queues a command that owns its bytes, or says why not.
func (q *Queue) Add(cmd *call.Call) error {
	if q.SizeBytes += len(cmd.Encoded) + len(cmd.Args)*queuedOverheadBytes; q.SizeBytes > resp.MaxRequestBytes {
		return resp.ServerError("ERR a transaction may not queue more than 1 GB")
	}
	if q.Failure != nil {
		return nil
	}
	if q.FirstKey == nil && len(cmd.KeyIndexes()) > 0 {
		q.FirstKey = cmd.Args[cmd.KeyIndexes()[0]]
	}
	q.Commands = append(q.Commands, cmd)
	q.NeedsTask = q.NeedsTask || !cmd.Spec.HasKeys() || call.Has(cmd.Spec, call.CallsFunction) || cmd.Spec == call.DestroyGroup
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
func (q *Queue) Doom() {
	if q.Failure == nil {
		q.Commands, q.Failure = nil, command.ErrDoomed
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

// StaysTogether reports whether the transaction needs only one shard, whatever is moved.
func (q *Queue) StaysTogether(p *pool.Pool, watch *Watch) bool {
	for _, queued := range q.Commands {
		if !queued.AtProxy && p.ReachesAnyKey(queued) && (len(p.Shards) > 1 || !call.Has(queued.Spec, call.CoversKeyspace)) {
			return false
		}
		for _, index := range queued.KeyIndexes() {
			if !p.Together(q.FirstKey, queued.Args[index]) {
				return false
			}
		}
	}
	return !slices.ContainsFunc(watch.Keys(), func(key []byte) bool { return !p.Together(q.FirstKey, key) })
}

// Owner returns the shard of a transaction that stays together.
func (q *Queue) Owner(p *pool.Pool) *pool.Shard {
	if q.FirstKey == nil {
		return p.AnyShard()
	}
	return p.Owner(q.FirstKey)
}

// Exec sends a transaction to its shard, on the watch's link if there is one, and returns the shard's reply.
func Exec(t *task.Task, exec *call.Call, owner *pool.Shard, watch *Watch) outcome.Reply {
	aborted, l := outcome.Of(resp.AppendNullArray(nil, t.State().Protocol)), t.LinkTo(owner)
	if watch != nil {
		if !watch.holds(t.Pool()) {
			return aborted
		}
		l = watch.shards[0].link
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
