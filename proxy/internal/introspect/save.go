package introspect

import (
	"slices"
	"strings"

	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/task"
)

// SaveInBackground is BGSAVE and BGREWRITEAOF. Each shard writes its own file, as of its own moment.
func SaveInBackground(t *task.Task, cmd *call.Call) outcome.Reply {
	// Such a shard would load the file at every later start, and bring back keys that have been deleted or moved since.
	if config := t.Pool().Config; config.Embedded && config.ShardsInMemory {
		return outcome.Errorf("ERR %s is refused by Keyway, because this pool's shards keep no files: use `keyway backup`", cmd.Spec.Title())
	}
	replies := t.Broadcast(cmd.Words()...)
	if reply := replies.MergeChanges(); reply.IsError() {
		return reply
	}
	latest := slices.IndexFunc(replies, func(v outcome.Value) bool { return strings.HasSuffix(v.String(), "scheduled") })
	return replies[max(latest, 0)].Reply()
}
