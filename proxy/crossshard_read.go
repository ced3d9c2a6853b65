package proxy

import (
	"fmt"
	"slices"

	"keyway/internal/command"
	"keyway/internal/resp"
)

// absentKey names no key. With it a shard checks a command's options, in Redis's
// own words, without touching data.
const absentKey = reservedPrefix + "absent"

// addCrossShardReads adds what is computed at the proxy when the keys may not
// share a command. Each key is read at its own instant.
func addCrossShardReads(table handlerTable) {
	table.add(whenApart((*task).combineSets), "sinter", "sintercard", "sunion", "sdiff")
	table.add(whenApart((*task).combineSortedSets), "zinter", "zintercard", "zunion", "zdiff")
	table.add(whenApart((*task).countUnion), "pfcount")
	table.add(whenApart((*task).commonSubsequence), "lcs")
	table.add(whenApart((*task).readStreams), "xread")
	table.add(whenApart((*task).popFirst), "lmpop", "zmpop", "blpop", "brpop", "blmpop", "bzpopmin", "bzpopmax", "bzmpop")
}

// operand is one key of a command that spans shards.
type operand struct {
	index int // among the arguments
	key   string
	owner *shard
	// kind and sizeBytes are set by inspect.
	kind      string
	sizeBytes int
}

func (t *task) operands(cmd call) (operands []operand) {
	for _, index := range cmd.spec.KeyIndexes(nil, cmd.args) {
		operands = append(operands, operand{index: index, key: string(cmd.args[index]), owner: t.pool.owner(cmd.args[index])})
	}
	return operands
}

// inspect notes the operands' types and sizes, and refuses them if they are too
// large to be fetched.
func (t *task) inspect(operands []operand) (totalBytes int, failure []byte) {
	for _, o := range operands {
		t.send(t.linkTo(o.owner), "TYPE", o.key)
		t.send(t.linkTo(o.owner), "MEMORY", "USAGE", o.key)
	}
	replies := t.collect()
	for i := range operands {
		operands[i].kind, operands[i].sizeBytes = replies[2*i].String(), int(replies[2*i+1].Int)
		totalBytes += operands[i].sizeBytes
	}
	if failure = firstError(replies); failure == nil && totalBytes > maxCrossShardBytes {
		failure = errorReply(fmt.Sprintf("CROSSSLOT Keys in request take %d MB, and a command may fetch %d MB across shards: %s",
			totalBytes>>20, maxCrossShardBytes>>20, fixByHashTag))
	}
	return totalBytes, failure
}

// rehearse has a shard check the command's options.
func (t *task) rehearse(cmd call, operands []operand) (failure []byte) {
	words := cmd.words()
	for _, o := range operands {
		words[o.index] = absentKey
	}
	owner := operands[0].owner
	if owner.pool.cluster != nil {
		owner = owner.pool.owner([]byte(absentKey))
	}
	if reply := t.tryWithoutBlocking(owner, words); resp.IsError(reply) {
		return reply
	}
	return nil
}

// popFirst pops from the first key that has anything, one key at a time, so that
// it never takes an element that it does not deliver.
func (t *task) popFirst(cmd call) (reply []byte) {
	operands, words := t.operands(cmd), cmd.words()
	before, after := slices.Clone(words[:operands[0].index]), words[operands[len(operands)-1].index+1:]
	if len(after) == 0 { // The count of keys has swallowed the end to pop from.
		return errorReply(command.ErrSyntax)
	}
	if cmd.spec.Flags.Has(command.MovableKeys) {
		before[len(before)-1] = "1"
	}
	for _, o := range operands {
		if reply = t.tryWithoutBlocking(o.owner, slices.Concat(before, []string{o.key}, after)); !isNull(reply) {
			break
		}
	}
	return reply
}

// readStreams is XREAD, with one request for each stream.
func (t *task) readStreams(cmd call) []byte {
	for mayBlock(cmd) {
		index := timeoutIndex(cmd)
		if milliseconds, ok := resp.ParseInt(cmd.args[index]); !ok || milliseconds < 0 {
			break // The shards will refuse it.
		}
		cmd = callOf(slices.Delete(cmd.words(), index-1, index+1))
	}
	operands, words := t.operands(cmd), cmd.words()
	for _, o := range operands {
		t.send(t.linkTo(o.owner), slices.Concat(words[:operands[0].index], []string{o.key, words[o.index+len(operands)]})...)
	}
	var found []byte
	count := 0
	for _, reply := range t.collectRaw() {
		if resp.IsError(reply) {
			return reply
		}
		if !isNull(reply) {
			_, stream := resp.Header(reply)
			found, count = append(found, stream...), count+1
		}
	}
	switch {
	case count == 0:
		return resp.AppendNullArray(nil, t.lane.protocol)
	case t.lane.protocol == resp.RESP3:
		return append(resp.AppendMapHeader(nil, resp.RESP3, count), found...)
	}
	return append(resp.AppendArrayHeader(nil, count), found...)
}

// pinStreamIDs replaces XREAD's $ by each stream's last entry, so that trying
// again misses nothing that was added in between.
func (t *task) pinStreamIDs(cmd *call) (failure []byte) {
	if cmd.spec.Name != "xread" {
		return nil
	}
	operands, words := t.operands(*cmd), cmd.words()
	var pinned []int
	for _, o := range operands {
		if id := o.index + len(operands); words[id] == "$" {
			pinned = append(pinned, id)
			t.send(t.linkTo(o.owner), "XREVRANGE", o.key, "+", "-", "COUNT", "1")
		}
	}
	for i, last := range t.collect() {
		switch {
		case isShardFailure(last.Raw):
			return last.Raw
		case !succeeded(last): // XREAD will give the same error.
		case len(last.Elements) == 0:
			words[pinned[i]] = "0-0"
		default:
			words[pinned[i]] = elementAt(last.Elements[0], 0).String()
		}
	}
	*cmd = callOf(words)
	return nil
}
