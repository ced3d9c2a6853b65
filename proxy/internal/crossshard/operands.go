package crossshard

import (
	"fmt"
	"slices"

	"keyway/proxy/internal/blocking"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// maxFetchedBytes bounds the keys that one command may fetch, by MEMORY USAGE.
const maxFetchedBytes = 32 << 20

// absentKey names no key. With it a shard checks a command's options, in Redis's
// own words, without touching data.
const absentKey = pool.ReservedPrefix + "absent"

// operand is one key of a command that spans shards.
type operand struct {
	index  int // among the arguments
	key    string
	owner  *pool.Shard
	exists bool // set by find
}

func operandsOf(t *task.Task, cmd *call.Call) (operands []operand) {
	for _, index := range cmd.KeyIndexes() {
		operands = append(operands, operand{index: index, key: string(cmd.Args[index]), owner: t.Pool().Owner(cmd.Args[index])})
	}
	return operands
}

// measure returns the operands' size, and refuses them if they are too large to be fetched.
// It also returns the replies to what had been sent before.
func measure(t *task.Task, operands []operand) (earlier outcome.Values, totalBytes int, failure outcome.Reply) {
	for _, o := range operands {
		t.Send(o.owner, "MEMORY", "USAGE", o.key)
	}
	replies := t.Collect()
	if failure, failed := replies.FirstError(); failed {
		return nil, 0, failure
	}
	earlier = replies[:len(replies)-len(operands)]
	totalBytes = int(replies[len(earlier):].Sum())
	return earlier, totalBytes, checkSize(t, operands, totalBytes)
}

// checkSize refuses a command that would fetch too much.
func checkSize(t *task.Task, operands []operand, sizeBytes int) (failure outcome.Reply) {
	if sizeBytes <= maxFetchedBytes {
		return failure
	}
	first := operands[0].key
	other := slices.IndexFunc(operands, func(o operand) bool { return !t.Pool().Together([]byte(first), []byte(o.key)) })
	return outcome.Failed(fmt.Sprintf("CROSSSLOT Keys in request, such as %.100q and %.100q, take %d MB, and a command may fetch %d MB across shards: %s",
		first, operands[max(other, 0)].key, sizeBytes>>20, maxFetchedBytes>>20, pool.FixByHashTag), outcome.NoEffect)
}

// rehearse has a shard check the command's options.
func rehearse(t *task.Task, cmd *call.Call, operands []operand) (failure outcome.Reply) {
	words := cmd.Words()
	for _, o := range operands {
		words[o.index] = absentKey
	}
	owner := operands[0].owner
	if owner.InCluster {
		owner = owner.Pool.Owner([]byte(absentKey))
	}
	if reply := blocking.Try(t, owner, call.New(words...)); reply.IsError() {
		return reply
	}
	return failure
}
