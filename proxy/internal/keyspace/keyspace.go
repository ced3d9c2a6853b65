// Package keyspace answers the commands on all of a pool's keys, by asking every shard. They fail
// rather than skip a shard, and their listings leave out the keys that a shard holds but does not own.
package keyspace

import (
	"math/rand/v2"

	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/task"
)

// maxStrayDraws bounds how often RANDOMKEY draws again after a key that its shard does not own.
const maxStrayDraws = 100

// RandomKey picks a shard by its share of the keys.
func RandomKey(t *task.Task, _ *call.Call) outcome.Reply {
	shards := t.Pool().Shards
	sizes := t.Broadcast(t.Pool().CountKeys(t.State().Database)...)
	if failure, failed := sizes.FirstError(); failed {
		return failure
	}
	for total, strays := sizes.Sum(), 0; total > 0 && strays < maxStrayDraws; total = sizes.Sum() {
		index := 0
		for rank := rand.Int64N(total); rank >= sizes[index].Int; index++ {
			rank -= sizes[index].Int
		}
		switch key := t.Call(shards[index], t.Pool().DrawKey(t.State().Database)...); {
		case key.Null:
			sizes[index].Int = 0 // Its keys have expired since.
		case key.Err() != nil || shards[index].Owns(key.Text):
			return key.Reply()
		default:
			strays++
		}
	}
	return outcome.Of(resp.AppendNull(nil, t.State().Protocol))
}

// Keys is KEYS.
func Keys(t *task.Task, cmd *call.Call) outcome.Reply {
	found := newOwnedKeys(t.Pool())
	for _, s := range t.Pool().Shards {
		t.Send(s, cmd.Words()...)
	}
	replies := t.CollectRaw()
	size := 0
	for _, reply := range replies {
		if resp.Kind(reply.Raw[0]) != resp.KindArray {
			return reply
		}
		size += len(reply.Raw)
	}
	t.Compute(size, func() {
		for index, reply := range replies {
			found.add(index, reply.Raw)
		}
	})
	return outcome.Of(found.appendTo(nil))
}

// ChangeEveryShard is FLUSHALL and its like, which succeed only if every shard does.
func ChangeEveryShard(t *task.Task, cmd *call.Call) outcome.Reply {
	return t.Broadcast(cmd.Words()...).MergeChanges()
}

// DropSwappedCopies follows a SWAPDB, which may have taken copies of hot keys to a database where other proxies would count them.
func DropSwappedCopies(t *task.Task, swap *call.Call) {
	for _, pair := range [][2]int{{1, 2}, {2, 1}} {
		from, _ := resp.ParseInt(swap.Args[pair[0]])
		if to, ok := resp.ParseInt(swap.Args[pair[1]]); ok && from > 0 && from == t.Pool().CopyDatabase.Load() && !t.Pool().HasOneDatabase() {
			t.Broadcast(fence.DropCopies(int(to))...) // Those that this misses expire.
		}
	}
}
