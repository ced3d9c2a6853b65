package proxy

import (
	"bytes"
	"crypto/rand"
	"slices"
	"strconv"
	"strings"

	"keyway/internal/command"
	"keyway/internal/resp"
)

// maxMoveAttempts bounds how often LMOVE starts again because another client
// took its element first.
const maxMoveAttempts = 1000

// addCrossShardWrites adds what cross_shard_writes allows. None of it is atomic.
// Each writes the destination before it removes anything from the source, so a
// failure in between duplicates data and never loses it.
func addCrossShardWrites(table handlerTable) {
	table.add(writeWhenApart((*task).store),
		"sinterstore", "sunionstore", "sdiffstore", "zinterstore", "zunionstore", "zdiffstore", "zrangestore",
		"geosearchstore", "georadius", "georadiusbymember", "sort", "bitop", "pfmerge", "copy")
	table.add(writeWhenApart((*task).rename), "rename", "renamenx")
	table.add(writeWhenApart((*task).moveMember), "smove")
	table.add(writeWhenApart((*task).moveElement), "lmove", "rpoplpush", "blmove", "brpoplpush")
	table.add(writeWhenApart((*task).setIfNoneExists), "msetnx")
}

// store runs the command itself on the destination's shard, over copies of the
// sources that exist only inside one transaction there.
func (t *task) store(cmd call) []byte {
	if cmd.spec.Name == "sort" && slices.ContainsFunc(slices.Collect(command.SortPatterns(cmd.args)),
		func(index int) bool { return bytes.ContainsRune(cmd.args[index], '*') }) {
		return errorReply(errorKeysApart)
	}
	var destination []byte
	for index, access := range cmd.spec.Keys(cmd.args) {
		if access.Writes() {
			destination = cmd.args[index]
		}
	}
	sources := slices.DeleteFunc(t.operands(cmd), func(o operand) bool { return t.pool.together(destination, cmd.args[o.index]) })
	if _, failure := t.inspect(sources); failure != nil {
		return failedBeforeWriting(failure)
	}
	owner, words := t.pool.owner(destination), cmd.words()
	restores, unlink, failure := t.fetchCopies(sources, words)
	if failure != nil {
		return failedBeforeWriting(failure)
	}
	// A transaction goes on after an error, so first see that the shard takes the copies.
	if len(restores) > 0 {
		results := t.transact(t.sharedLinkTo(owner), slices.Concat(restores, [][]string{unlink})...)
		if failure := firstError(results); failure != nil {
			return withOutcome(failure, outcomeNotApplied)
		}
	}
	return t.transact(t.sharedLinkTo(owner), slices.Concat(restores, [][]string{words, unlink})...)[len(restores)].Raw
}

// fetchCopies dumps the sources, and returns the commands that make and remove
// copies of them. It puts the copies' names into words.
func (t *task) fetchCopies(sources []operand, words []string) (restores [][]string, unlink []string, failure []byte) {
	for _, source := range sources {
		t.send(t.linkTo(source.owner), "PEXPIRETIME", source.key)
		t.send(t.linkTo(source.owner), "PTTL", source.key)
		t.send(t.linkTo(source.owner), "DUMP", source.key)
	}
	dumps := t.collect()
	unlink = []string{"UNLINK", absentKey}
	for i, source := range sources {
		deadline, ttl, dump := dumps[3*i], dumps[3*i+1], dumps[3*i+2]
		if failure := firstError([]resp.Value{ttl, dump}); failure != nil {
			return nil, nil, failure
		}
		name := reservedPrefix + rand.Text()
		if words[source.index] = name; dump.Null {
			continue
		}
		if !succeeded(deadline) && ttl.Int >= 0 { // before Redis 7
			deadline.Int = t.pool.worker.loop.Now().UnixMilli() + ttl.Int
		}
		restores = append(restores, []string{"RESTORE", name, strconv.FormatInt(max(deadline.Int, 0), 10), dump.String(), "ABSTTL"})
		unlink = append(unlink, name)
	}
	return restores, unlink, nil
}

// transact runs commands in a transaction and returns their results. If it fails
// as a whole, or a watched key has changed, every result is EXEC's reply.
func (t *task) transact(l *link, commands ...[]string) []resp.Value {
	t.send(l, "MULTI")
	for _, words := range commands {
		t.send(l, words...)
	}
	t.send(l, "EXEC")
	replies := t.collect()
	outcome := replies[len(replies)-1]
	if len(outcome.Elements) == len(commands) {
		return outcome.Elements
	}
	if refused := slices.IndexFunc(replies, func(v resp.Value) bool { return !succeeded(v) }); refused >= 0 && !isShardFailure(outcome.Raw) {
		outcome = replies[refused]
	}
	return slices.Repeat([]resp.Value{outcome}, len(commands))
}

// rename leaves the source alone if it was written meanwhile: that write would be lost.
func (t *task) rename(cmd call) []byte {
	source := t.operands(cmd)[0]
	l := source.owner.borrowLink(t.lane)
	defer source.owner.returnLink(l)
	connection := l.failures
	t.send(l, "WATCH", source.key)
	if failure := firstError(t.collect()); failure != nil {
		return withOutcome(failure, outcomeNotApplied)
	}
	reply := t.store(cmd)
	if resp.IsError(reply) || string(reply) == ":0\r\n" {
		l.tell("UNWATCH")
		return reply
	}
	if l.failures != connection {
		return withOutcome(shardFailure(source.owner, errShardClosed, false, false), outcomePartlyApplied)
	}
	if failure := firstError(t.transact(l, []string{"UNLINK", source.key})); failure != nil {
		return withOutcome(failure, outcomePartlyApplied)
	}
	return reply
}

func (t *task) moveMember(cmd call) []byte {
	operands, member := t.operands(cmd), string(cmd.args[3])
	source, destination := operands[0], operands[1]
	t.send(t.linkTo(source.owner), "SCARD", source.key)
	t.send(t.linkTo(source.owner), "SISMEMBER", source.key, member)
	t.send(t.linkTo(destination.owner), "SCARD", destination.key)
	checks := t.collect()
	if succeeded(checks[0]) && checks[0].Int == 0 {
		return intReply(0)
	}
	if failure := firstError(checks); failure != nil {
		return failedBeforeWriting(failure)
	}
	if checks[1].Int == 0 {
		return intReply(0)
	}
	if added := t.call(destination.owner, "SADD", destination.key, member); !succeeded(added) {
		return added.Raw
	}
	removed := t.call(source.owner, "SREM", source.key, member)
	if !succeeded(removed) {
		return withOutcome(removed.Raw, outcomePartlyApplied)
	}
	// A move the other way may have taken the member out again, counting on the source's.
	t.call(destination.owner, "SADD", destination.key, member)
	return removed.Raw
}

// moveElement is LMOVE and its relatives: look, push, then remove.
func (t *task) moveElement(cmd call) []byte {
	operands := t.operands(cmd)
	if failure := t.rehearse(cmd, operands); failure != nil {
		return failedBeforeWriting(failure)
	}
	source, destination := operands[0], operands[1]
	from, to := listEnds["right"], listEnds["left"]
	if strings.HasSuffix(cmd.spec.Name, "lmove") {
		from, to = listEnds[strings.ToLower(string(cmd.args[3]))], listEnds[strings.ToLower(string(cmd.args[4]))]
	}
	for range maxMoveAttempts {
		element := t.call(source.owner, "LINDEX", source.key, from.index)
		if element.Null || !succeeded(element) {
			return failedBeforeWriting(element.Raw)
		}
		if pushed := t.call(destination.owner, to.push, destination.key, element.String()); !succeeded(pushed) {
			return pushed.Raw
		}
		removed := t.call(source.owner, "LREM", source.key, from.direction, element.String())
		if succeeded(removed) && removed.Int == 0 { // Another client was faster.
			removed = t.call(destination.owner, "LREM", destination.key, to.direction, element.String())
		} else if succeeded(removed) {
			return element.Raw
		}
		if !succeeded(removed) {
			return withOutcome(removed.Raw, outcomePartlyApplied)
		}
	}
	return errorReply("ERR other clients kept taking the element first" + outcomeNotApplied)
}

// listEnds says how each end of a list is pushed to, indexed and removed from.
var listEnds = map[string]struct{ push, index, direction string }{
	"left":  {"LPUSH", "0", "1"},
	"right": {"RPUSH", "-1", "-1"},
}

// setIfNoneExists is MSETNX. It never overwrites a key, even one made meanwhile.
func (t *task) setIfNoneExists(cmd call) []byte {
	if len(cmd.args)%2 == 0 {
		return errorReply(command.WrongArity(cmd.spec).Error())
	}
	parts := map[*shard][]string{}
	for _, o := range t.operands(cmd) {
		parts[o.owner] = append(parts[o.owner], o.key, string(cmd.args[o.index+1]))
		t.send(t.linkTo(o.owner), "EXISTS", o.key)
	}
	present := t.collect()
	if failure := firstError(present); failure != nil {
		return failedBeforeWriting(failure)
	}
	if sum(present) > 0 {
		return intReply(0)
	}
	for owner, pairs := range parts {
		t.send(t.linkTo(owner), append([]string{"MSETNX"}, pairs...)...)
	}
	results := t.collect()
	if set := sum(results); firstError(results) == nil && set > 0 && set < int64(len(results)) {
		return errorReply("ERR another client set one of the keys meanwhile" + outcomePartlyApplied)
	}
	return mergeChanges(results)
}
