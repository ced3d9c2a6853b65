// Package crossshard computes the commands whose keys are on several shards.
//
// A read takes each key at its own instant. No write is atomic: each changes the destination before
// it removes anything from the source, so a failure in between duplicates data and never loses it.
package crossshard

import (
	"slices"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/blocking"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/commit"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// maxFetchedBytes bounds the keys that one command may fetch, by MEMORY USAGE.
const maxFetchedBytes = 32 << 20

// Way is how some commands are computed.
type Way struct {
	// Run computes one that needs no claim, outside a transaction. It is nil for those that write several keys.
	Run task.Func
	// Plan prepares one under a claim.
	Plan     commit.Planner
	Commands []string
}

// Ways lists every command that can be.
func Ways() []Way {
	return []Way{
		reading(combineSets, "sinter", "sintercard", "sunion", "sdiff"),
		reading(combineSortedSets, "zinter", "zintercard", "zunion", "zdiff"),
		reading(countUnion, "pfcount"),
		reading(commonSubsequence, "lcs"),
		reading(readStreams, "xread"),
		{popFirst, nil, []string{"lmpop", "zmpop", "blpop", "brpop", "blmpop", "bzpopmin", "bzpopmax", "bzmpop"}},
		{nil, setIfNoneExists, []string{"msetnx"}},
		{nil, rename, []string{"rename", "renamenx"}},
	}
}

// reading is the way of commands that change nothing.
func reading(run task.Func, commands ...string) Way {
	return Way{run, func(t *task.Task, cmd *call.Call) commit.Plan {
		reply := run(t, cmd)
		if reply.Failure != nil {
			return commit.Plan{Refusal: reply.Failure}
		}
		return commit.Answered(reply)
	}, commands}
}

// absentKey names no key. With it a shard checks a command's options, in Redis's
// own words, without touching data.
const absentKey = pool.ReservedPrefix + "absent"

// operand is one key of a command that spans shards.
type operand struct {
	index int // among the arguments
	key   string
	owner *pool.Shard
	kind  string // set by inspect
}

func operandsOf(t *task.Task, cmd *call.Call) (operands []operand) {
	for _, index := range cmd.KeyIndexes() {
		operands = append(operands, operand{index: index, key: string(cmd.Args[index]), owner: t.Pool().Owner(cmd.Args[index])})
	}
	return operands
}

// inspect notes the operands' types and sizes, and refuses them if they are too large to be fetched.
func inspect(t *task.Task, operands []operand) (totalBytes int, failure outcome.Reply) {
	for _, o := range operands {
		t.Send(o.owner, "TYPE", o.key)
		t.Send(o.owner, "MEMORY", "USAGE", o.key)
	}
	replies := t.Collect()
	for i := range operands {
		operands[i].kind = replies[2*i].String()
		totalBytes += int(replies[2*i+1].Int)
	}
	failure, failed := replies.FirstError()
	if !failed && totalBytes > maxFetchedBytes {
		failure = outcome.Errorf("CROSSSLOT Keys in request take %d MB, and a command may fetch %d MB across shards: %s",
			totalBytes>>20, maxFetchedBytes>>20, pool.FixByHashTag)
	}
	return totalBytes, failure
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

// popFirst pops from the first key that has anything, one key at a time, so that
// it never takes an element that it does not deliver.
func popFirst(t *task.Task, cmd *call.Call) (reply outcome.Reply) {
	operands, words := operandsOf(t, cmd), cmd.Words()
	before, after := slices.Clone(words[:operands[0].index]), words[operands[len(operands)-1].index+1:]
	if len(after) == 0 { // The count of keys has swallowed the end to pop from.
		return outcome.Error(command.ErrSyntax)
	}
	if cmd.Spec.Flags.Has(command.MovableKeys) {
		before[len(before)-1] = "1"
	}
	for _, o := range operands {
		if reply = blocking.Try(t, o.owner, call.New(slices.Concat(before, []string{o.key}, after)...)); !reply.IsNull() {
			break
		}
	}
	return reply
}

// readStreams is XREAD, with one request for each stream.
func readStreams(t *task.Task, cmd *call.Call) outcome.Reply {
	for cmd.Blocks() {
		index := cmd.TimeoutIndex()
		if milliseconds, ok := resp.ParseInt(cmd.Args[index]); !ok || milliseconds < 0 {
			break // The shards will refuse it.
		}
		cmd = call.New(slices.Delete(cmd.Words(), index-1, index+1)...)
	}
	operands, words := operandsOf(t, cmd), cmd.Words()
	for _, o := range operands {
		t.Send(o.owner, slices.Concat(words[:operands[0].index], []string{o.key, words[o.index+len(operands)]})...)
	}
	var found []byte
	count := 0
	for _, reply := range t.CollectRaw() {
		if reply.IsError() {
			return reply
		}
		if !reply.IsNull() {
			_, stream := resp.Header(reply.Raw)
			found, count = append(found, stream...), count+1
		}
	}
	switch {
	case count == 0:
		return outcome.Of(resp.AppendNullArray(nil, t.State().Protocol))
	case t.State().Protocol == resp.RESP3:
		return outcome.Of(append(resp.AppendMapHeader(nil, resp.RESP3, count), found...))
	}
	return outcome.Of(append(resp.AppendArrayHeader(nil, count), found...))
}
