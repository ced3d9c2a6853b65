package crossshard

import (
	"fmt"
	"strconv"

	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/commit"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

const errNoSuchKey = resp.ServerError("ERR no such key")

// snapshot is a key as another shard can restore it. The payload has the deadlines of a hash's fields too.
type snapshot struct {
	payload  string // empty if the key has just expired
	deadline int64  // in Unix milliseconds, or 0
}

// fetch dumps some keys that exist, and makes sure that another shard will restore them. Found out
// after the commit, a format that it does not know would cost RENAME its source.
func fetch(t *task.Task, sources []operand, to *pool.Shard) (snapshots []snapshot, refusal error) {
	for _, o := range sources {
		ask(t, o.owner, "PEXPIRETIME", o.key)
		ask(t, o.owner, "DUMP", o.key)
	}
	dumps := t.Collect()
	if failure, failed := dumps.FirstError(); failed {
		return nil, refuse(failure).Refusal
	}
	var tried []operand
	for i, o := range sources {
		s := snapshot{dumps[2*i+1].String(), max(dumps[2*i].Int, 0)}
		if snapshots = append(snapshots, s); s.payload != "" {
			// With a deadline in the past, a shard loads the value and stores nothing.
			ask(t, to, "RESTORE", absentKey, "1", s.payload, "ABSTTL")
			tried = append(tried, o)
		}
	}
	for i, reply := range t.CollectRaw() {
		if reply.Failure == nil && reply.HasCode("ERR ") {
			return nil, fmt.Errorf("shard %s cannot restore what shard %s dumps (%s): run the same server on both, or %s",
				to.Name, tried[i].owner.Name, reply.Decode().String(), pool.FixByHashTag)
		} else if reply.IsError() {
			return nil, refuse(reply).Refusal
		}
	}
	return snapshots, nil
}

// transfer plans RENAME or COPY on the destination's shard, from a temporary copy of the source.
// If the source's deadline passes before that, the shard answers as it would for a missing key.
func transfer(t *task.Task, cmd *call.Call, operands []operand, size outcome.Value, restoreOptions ...string) commit.Plan {
	source, to := operands[0], operands[1].owner
	if !size.Succeeded() {
		return refuse(size.Reply())
	}
	if failure := checkSize(t, operands, int(size.Int)); failure.IsError() {
		return refuse(failure)
	}
	snapshots, refusal := fetch(t, operands[:1], to)
	if refusal != nil {
		return commit.Plan{Refusal: refusal}
	}
	name, words := temporaryName(), cmd.Words()
	words[source.index] = name
	var writes []commit.Write
	if s := snapshots[0]; s.payload != "" {
		restore := []string{"RESTORE", name, strconv.FormatInt(s.deadline, 10), s.payload, "ABSTTL"}
		writes = append(writes, write(to, append(restore, restoreOptions...)...))
	}
	return commit.Plan{Writes: append(writes, write(to, words...), write(to, "UNLINK", name)), Reply: resultAt(len(writes))}
}

// rename is RENAME and RENAMENX. The key keeps its count for LFU. Its idle time starts again, as on Redis.
func rename(t *task.Task, cmd *call.Call) commit.Plan {
	operands := operandsOf(t, cmd)
	source := &operands[0]
	ask(t, source.owner, "MEMORY", "USAGE", source.key)
	ask(t, source.owner, "OBJECT", "FREQ", source.key)
	reads, failure := find(t, operands)
	switch {
	case failure.IsError():
		return refuse(failure)
	case !source.exists:
		return commit.Answered(outcome.Error(errNoSuchKey))
	case cmd.Spec.Name == "renamenx" && operands[1].exists:
		return commit.Answered(outcome.Int(0))
	}
	var options []string
	if frequency := reads[1]; frequency.Kind == resp.KindInt { // It is an error under any other policy.
		options = []string{"FREQ", strconv.FormatInt(frequency.Int, 10)}
	}
	plan := transfer(t, cmd, operands, reads[0], options...)
	if plan.Refusal != nil {
		return plan
	}

	// The source goes by RENAME too, which notifies with rename_from.
	name, renaming, arrival := temporaryName(), len(plan.Writes), plan.Reply
	plan.Writes = append(plan.Writes, write(source.owner, "RENAME", source.key, name), write(source.owner, "UNLINK", name))
	plan.Reply = func(results []outcome.Reply) outcome.Reply {
		if results[renaming].HasCode(errNoSuchKey.Error()) { // It has expired since it was read.
			results = results[:renaming]
		}
		return arrival(results)
	}
	return plan
}

// copyKey is COPY.
func copyKey(t *task.Task, cmd *call.Call) commit.Plan {
	operands := operandsOf(t, cmd)
	source, destination, options := &operands[0], &operands[1], cmd.Words()[3:]
	ask(t, source.owner, "MEMORY", "USAGE", source.key)
	ask(t, destination.owner, append([]string{"COPY", absentKey, temporaryName()}, options...)...)
	reads, failure := find(t, operands)
	switch {
	case failure.IsError():
		return refuse(failure)
	case !reads[1].Succeeded():
		return answer(reads[1].Reply())
	case !source.exists, destination.exists && len(options) == 0:
		reportMisses(t, operands[:1])
		return commit.Answered(outcome.Int(0))
	}
	return transfer(t, cmd, operands, reads[0])
}
