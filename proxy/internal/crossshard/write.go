package crossshard

import (
	"bytes"
	"crypto/rand"
	"slices"
	"strconv"
	"strings"

	"keyway/internal/redis/command"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// maxMoveAttempts bounds how often LMOVE starts again because another client
// took its element first.
const maxMoveAttempts = 1000

// store runs the command itself on the destination's shard, over copies of the
// sources that exist only inside one transaction there.
func store(t *task.Task, cmd *call.Call) outcome.Reply {
	if cmd.Spec.Name == "sort" && slices.ContainsFunc(slices.Collect(command.SortPatterns(cmd.Args)),
		func(index int) bool { return bytes.ContainsRune(cmd.Args[index], '*') }) {
		return outcome.Error(pool.ErrKeysApart)
	}
	var destination []byte
	for index, access := range cmd.Spec.Keys(cmd.Args) {
		if access.Writes() {
			destination = cmd.Args[index]
		}
	}
	sources := slices.DeleteFunc(operandsOf(t, cmd), func(o operand) bool { return t.Pool().Together(destination, cmd.Args[o.index]) })
	if _, failure := inspect(t, sources); failure.IsError() {
		return failure.BeforeWriting()
	}
	owner, words := t.Pool().Owner(destination), cmd.Words()
	restores, unlink, failure := fetchCopies(t, sources, words)
	if failure.IsError() {
		return failure.BeforeWriting()
	}
	// A transaction goes on after an error, so first see that the shard takes the copies.
	if len(restores) > 0 {
		results := transact(t, t.SharedLinkTo(owner), slices.Concat(restores, [][]string{unlink})...)
		if failure, failed := results.FirstError(); failed {
			return failure.With(outcome.NotApplied)
		}
	}
	return transact(t, t.SharedLinkTo(owner), slices.Concat(restores, [][]string{words, unlink})...)[len(restores)].Reply()
}

// fetchCopies dumps the sources, and returns the commands that make and remove
// copies of them. It puts the copies' names into words.
func fetchCopies(t *task.Task, sources []operand, words []string) (restores [][]string, unlink []string, failure outcome.Reply) {
	for _, source := range sources {
		t.Send(source.owner, "PEXPIRETIME", source.key)
		t.Send(source.owner, "PTTL", source.key)
		t.Send(source.owner, "DUMP", source.key)
	}
	dumps := t.Collect()
	unlink = []string{"UNLINK", absentKey}
	for i, source := range sources {
		deadline, ttl, dump := dumps[3*i], dumps[3*i+1], dumps[3*i+2]
		if failure, failed := (outcome.Values{ttl, dump}).FirstError(); failed {
			return nil, nil, failure
		}
		name := pool.ReservedPrefix + rand.Text()
		if words[source.index] = name; dump.Null {
			continue
		}
		if !deadline.Succeeded() && ttl.Int >= 0 { // before Redis 7
			deadline.Int = t.Pool().Loop.Now().UnixMilli() + ttl.Int
		}
		restores = append(restores, []string{"RESTORE", name, strconv.FormatInt(max(deadline.Int, 0), 10), dump.String(), "ABSTTL"})
		unlink = append(unlink, name)
	}
	return restores, unlink, failure
}

// transact runs commands in a transaction and returns their results. If it fails
// as a whole, or a watched key has changed, every result says so.
func transact(t *task.Task, l *link.Link, commands ...[]string) (results outcome.Values) {
	exec := call.Transaction()
	for _, words := range commands {
		exec.Queued = append(exec.Queued, call.New(words...))
	}
	reply, _ := t.Exchange(l, exec).Aborted()
	executed := reply.Decode()
	if len(executed.Elements) != len(commands) {
		return slices.Repeat(outcome.Values{executed}, len(commands))
	}
	for _, result := range executed.Elements {
		results = append(results, outcome.Value{Value: result})
	}
	return results
}

// rename leaves the source alone if it was written meanwhile: that write would be lost.
func rename(t *task.Task, cmd *call.Call) outcome.Reply {
	source := operandsOf(t, cmd)[0]
	l := source.owner.Borrow(t.State())
	defer l.Return()
	connection := l.Connection()
	t.SendOn(l, "WATCH", source.key)
	if failure, failed := t.Collect().FirstError(); failed {
		return failure.With(outcome.NotApplied)
	}
	reply := store(t, cmd)
	if reply.IsError() || string(reply.Raw) == ":0\r\n" {
		l.Tell("UNWATCH")
		return reply
	}
	if l.Connection() != connection {
		return outcome.Unavailable(source.owner.Name, link.ErrClosed, outcome.PartlyApplied)
	}
	if failure, failed := transact(t, l, []string{"UNLINK", source.key}).FirstError(); failed {
		return failure.With(outcome.PartlyApplied)
	}
	return reply
}

func moveMember(t *task.Task, cmd *call.Call) outcome.Reply {
	operands, member := operandsOf(t, cmd), string(cmd.Args[3])
	source, destination := operands[0], operands[1]
	t.Send(source.owner, "SCARD", source.key)
	t.Send(source.owner, "SISMEMBER", source.key, member)
	t.Send(destination.owner, "SCARD", destination.key)
	checks := t.Collect()
	if checks[0].Succeeded() && checks[0].Int == 0 {
		return outcome.Int(0)
	}
	if failure, failed := checks.FirstError(); failed {
		return failure.BeforeWriting()
	}
	if checks[1].Int == 0 {
		return outcome.Int(0)
	}
	if added := t.Call(destination.owner, "SADD", destination.key, member); !added.Succeeded() {
		return added.Reply()
	}
	removed := t.Call(source.owner, "SREM", source.key, member)
	if !removed.Succeeded() {
		return removed.Reply().With(outcome.PartlyApplied)
	}
	// A move the other way may have taken the member out again, counting on the source's.
	t.Call(destination.owner, "SADD", destination.key, member)
	return removed.Reply()
}

// moveElement is LMOVE and its relatives: look, push, then remove.
func moveElement(t *task.Task, cmd *call.Call) outcome.Reply {
	operands := operandsOf(t, cmd)
	if failure := rehearse(t, cmd, operands); failure.IsError() {
		return failure.BeforeWriting()
	}
	source, destination := operands[0], operands[1]
	from, to := listEnds["right"], listEnds["left"]
	if strings.HasSuffix(cmd.Spec.Name, "lmove") {
		from, to = listEnds[strings.ToLower(string(cmd.Args[3]))], listEnds[strings.ToLower(string(cmd.Args[4]))]
	}
	for range maxMoveAttempts {
		element := t.Call(source.owner, "LINDEX", source.key, from.index)
		if element.Null || !element.Succeeded() {
			return element.Reply().BeforeWriting()
		}
		if pushed := t.Call(destination.owner, to.push, destination.key, element.String()); !pushed.Succeeded() {
			return pushed.Reply()
		}
		removed := t.Call(source.owner, "LREM", source.key, from.direction, element.String())
		if removed.Succeeded() && removed.Int == 0 { // Another client was faster.
			removed = t.Call(destination.owner, "LREM", destination.key, to.direction, element.String())
		} else if removed.Succeeded() {
			return element.Reply()
		}
		if !removed.Succeeded() {
			return removed.Reply().With(outcome.PartlyApplied)
		}
	}
	return outcome.Failed("ERR other clients kept taking the element first", outcome.NotApplied)
}

// listEnds says how each end of a list is pushed to, indexed and removed from.
var listEnds = map[string]struct{ push, index, direction string }{
	"left":  {"LPUSH", "0", "1"},
	"right": {"RPUSH", "-1", "-1"},
}

// setIfNoneExists is MSETNX. It never overwrites a key, even one made meanwhile.
func setIfNoneExists(t *task.Task, cmd *call.Call) outcome.Reply {
	if len(cmd.Args)%2 == 0 {
		return outcome.Error(command.WrongArity(cmd.Spec))
	}
	parts := map[*pool.Shard][]string{}
	for _, o := range operandsOf(t, cmd) {
		parts[o.owner] = append(parts[o.owner], o.key, string(cmd.Args[o.index+1]))
		t.Send(o.owner, "EXISTS", o.key)
	}
	present := t.Collect()
	if failure, failed := present.FirstError(); failed {
		return failure.BeforeWriting()
	}
	if present.Sum() > 0 {
		return outcome.Int(0)
	}
	for owner, pairs := range parts {
		t.Send(owner, append([]string{"MSETNX"}, pairs...)...)
	}
	results := t.Collect()
	_, failed := results.FirstError()
	if set := results.Sum(); !failed && set > 0 && set < int64(len(results)) {
		return outcome.Failed("ERR another client set one of the keys meanwhile", outcome.PartlyApplied)
	}
	return results.MergeChanges()
}
