package crossshard

import (
	"bytes"
	"iter"
	"slices"

	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/commit"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// withoutBlock leaves out a valid BLOCK. The shards refuse any other.
func withoutBlock(cmd *call.Call) *call.Call {
	for cmd.Blocks() {
		index := cmd.TimeoutIndex()
		if milliseconds, ok := resp.ParseInt(cmd.Args[index]); !ok || milliseconds < 0 {
			break
		}
		cmd = call.New(slices.Delete(cmd.Words(), index-1, index+1)...)
	}
	return cmd
}

// byStream splits a read into one for each stream, none of which blocks.
func byStream(t *task.Task, cmd *call.Call) iter.Seq2[*pool.Shard, []string] {
	cmd = withoutBlock(cmd)
	operands, words := operandsOf(t, cmd), cmd.Words()
	return func(yield func(*pool.Shard, []string) bool) {
		for _, o := range operands {
			if !yield(o.owner, slices.Concat(words[:operands[0].index], []string{o.key, words[o.index+len(operands)]})) {
				return
			}
		}
	}
}

// readStreams is XREAD, with one request for each stream.
func readStreams(t *task.Task, cmd *call.Call) outcome.Reply {
	for owner, words := range byStream(t, cmd) {
		t.Send(owner, words...)
	}
	return joinStreams(t.State().Protocol)(t.CollectRaw())
}

// joinStreams makes one reply from those for single streams.
func joinStreams(protocol resp.Protocol) func([]outcome.Reply) outcome.Reply {
	return unlessFailed(func(replies []outcome.Reply) outcome.Reply {
		var found []byte
		count := 0
		for _, reply := range replies {
			if !reply.IsNull() {
				_, stream := resp.Header(reply.Raw)
				found, count = append(found, stream...), count+1
			}
		}
		switch {
		case count == 0:
			return outcome.Of(resp.AppendNullArray(nil, protocol))
		case protocol == resp.RESP3:
			return outcome.Of(append(resp.AppendMapHeader(nil, resp.RESP3, count), found...))
		}
		return outcome.Of(append(resp.AppendArrayHeader(nil, count), found...))
	})
}

// readGroups is one try of XREADGROUP.
//
// Redis checks every stream, group and ID before it reads any. So each stream is first named
// together with an absent one: if the error is about that one, the stream has passed.
func readGroups(t *task.Task, cmd *call.Call) commit.Plan {
	const leastBeforeStreams = 5 // XREADGROUP GROUP group consumer STREAMS
	operands, words := operandsOf(t, cmd), cmd.Words()
	if operands[0].index < leastBeforeStreams { // A part of it would fail for its arity instead.
		return answer(rehearse(t, cmd, operands))
	}
	check := func(o operand) []string {
		return slices.Concat(words[:operands[0].index], []string{o.key, absentKey, words[o.index+len(operands)], ">"})
	}
	if _, failure := find(t, operands); failure.IsError() {
		return refuse(failure)
	}
	for i, checked := range askExisting(t, operands, check) {
		if o := operands[i]; !o.exists {
			ask(t, o.owner, check(o)...)
			return answer(t.CollectRaw()[0])
		}
		if !bytes.HasPrefix(checked.Text, []byte("NOGROUP No such key '"+absentKey+"'")) {
			return answer(checked.Reply())
		}
	}

	plan := commit.Plan{Reply: joinStreams(t.State().Protocol)}
	for owner, words := range byStream(t, cmd) {
		plan.Writes = append(plan.Writes, write(owner, words...))
	}
	return plan
}
