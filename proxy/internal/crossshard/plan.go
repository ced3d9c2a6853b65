package crossshard

import (
	"crypto/rand"
	"slices"

	"keyway/proxy/internal/call"
	"keyway/proxy/internal/commit"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// ask sends a planner's read. It keeps off a tracking client's own links, since Redis does not track what a write reads.
func ask(t *task.Task, s *pool.Shard, words ...string) { t.SendOn(t.SharedLinkTo(s), words...) }

// find notes which operands exist. It returns the replies to what had been asked before.
//
// OBJECT is the one read that leaves no trace: no keymiss notification, and no access for eviction.
// A planner reads a missing key in another way only where Redis would notify of the miss.
func find(t *task.Task, operands []operand) (earlier outcome.Values, failure outcome.Reply) {
	for _, o := range operands {
		ask(t, o.owner, "OBJECT", "ENCODING", o.key)
	}
	replies := t.Collect()
	earlier, found := replies[:len(replies)-len(operands)], replies[len(replies)-len(operands):]
	for i := range operands {
		operands[i].exists = !found[i].Null
	}
	failure, _ = found.FirstError()
	return earlier, failure
}

func exists(o operand) bool { return o.exists }

// askExisting sends a read for each operand that exists, and returns the replies. Those of the others are zero.
func askExisting(t *task.Task, operands []operand, read func(operand) []string) outcome.Values {
	for _, o := range operands {
		if o.exists {
			ask(t, o.owner, read(o)...)
		}
	}
	replies, byOperand := t.Collect(), make(outcome.Values, len(operands))
	for i, o := range operands {
		if o.exists {
			byOperand[i], replies = replies[0], replies[1:]
		}
	}
	return byOperand
}

// reportMisses has the shards notify of the operands that do not exist.
func reportMisses(t *task.Task, operands []operand) {
	for _, o := range operands {
		if !o.exists {
			ask(t, o.owner, "EXISTS", o.key)
		}
	}
	t.CollectRaw()
}

// temporaryName is for a key that is made and removed within one shard's part of a transaction.
func temporaryName() string { return pool.ReservedPrefix + rand.Text() }

func write(s *pool.Shard, words ...string) commit.Write {
	return commit.Write{Shard: s, Call: call.New(words...)}
}

// unlessFailed makes the reply from results none of which is an error, and otherwise passes on the first that is.
func unlessFailed(reply func(results []outcome.Reply) outcome.Reply) func([]outcome.Reply) outcome.Reply {
	return func(results []outcome.Reply) outcome.Reply {
		if failed := slices.IndexFunc(results, outcome.Reply.IsError); failed >= 0 {
			return results[failed]
		}
		return reply(results)
	}
}

// resultAt replies with the result of one write.
func resultAt(index int) func([]outcome.Reply) outcome.Reply {
	return unlessFailed(func(results []outcome.Reply) outcome.Reply { return results[index] })
}

// always replies with what the planner knew already.
func always(reply outcome.Reply) func([]outcome.Reply) outcome.Reply {
	return unlessFailed(func([]outcome.Reply) outcome.Reply { return reply })
}
