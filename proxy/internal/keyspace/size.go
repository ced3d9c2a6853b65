package keyspace

import (
	"slices"

	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// maxListedKeys bounds the keys that DBSIZE has listed during a move. Monitors send it all the time,
// and a listing keeps its shard busy, and the move's hold waiting.
const maxListedKeys = 250_000

// Size is DBSIZE.
func Size(t *task.Task, _ *call.Call) outcome.Reply {
	shards, untidy := t.Pool().Shards, t.Pool().Untidy.Load() // Read first, since a sweep may end after the shards have counted.
	sizes := t.Broadcast(t.Pool().CountKeys(t.State().Database)...)
	if failure, failed := sizes.FirstError(); failed {
		return failure
	}
	if untidy != nil && len(*untidy) > 0 {
		recount(t, shards, sizes, *untidy)
	}
	return outcome.Int(sizes.Sum())
}

// recount corrects the sizes of the untidy shards to the keys that they own. Only the names
// tell those from the rest, and only KEYS gives them at one instant, without repeats.
func recount(t *task.Task, shards []*pool.Shard, sizes outcome.Values, untidy []string) {
	var listed []int
	var keys int64
	for index, s := range shards {
		if slices.Contains(untidy, s.Name) {
			listed, keys = append(listed, index), keys+sizes[index].Int
		}
	}
	if keys > maxListedKeys {
		return
	}
	for _, index := range listed {
		t.Send(shards[index], "KEYS", "*")
	}
	for i, reply := range t.CollectRaw() {
		if resp.Kind(reply.Raw[0]) != resp.KindArray { // A shard that denies KEYS keeps its own count.
			continue
		}
		owned := newOwnedKeys(t.Pool())
		t.Compute(len(reply.Raw), func() { owned.add(listed[i], reply.Raw) })
		sizes[listed[i]].Int = int64(owned.count)
	}
}
