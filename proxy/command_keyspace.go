package proxy

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"slices"

	"keyway/internal/command"
	"keyway/internal/resp"
)

// reservedPrefix starts the names of the keys and channels that the proxy makes up.
const reservedPrefix = "__keyway__:"

// maxStrayDraws bounds how often RANDOMKEY draws again after a key that its shard does not own.
const maxStrayDraws = 100

func addKeyspaceCommands(table handlerTable) {
	table.add(asTask((*task).scan), "scan")
	table.add(asTask((*task).keys), "keys")
	table.add(asTask((*task).databaseSize), "dbsize")
	table.add(asTask((*task).randomKey), "randomkey")
	table.add(asTask((*task).changeEveryShard), "flushdb", "flushall", "swapdb")
	table.add(routed((*client).objectFrequency), "object|freq")
	table.add(asTask((*task).waitForReplicas), "wait", "waitaof")
	table.add(routed(func(c *client, cmd call) verdict {
		if refusal := c.refusalOf(cmd); refusal != "" {
			return c.refuse(cmd, refusal)
		}
		return c.forwardTogether(cmd)
	}), "sort", "sort_ro", "move", "copy")
}

// refusalOf says why a command may not run although its declared keys would allow it.
func (c *client) refusalOf(cmd call) string {
	switch cmd.spec.Name {
	case "flushall":
		return c.pool.refusalOfDatabases(nil)
	case "move":
		return c.pool.refusalOfDatabases(cmd.args[2:])
	case "swapdb":
		return c.pool.refusalOfDatabases(cmd.args[1:])
	case "copy":
		if leavesDatabase(cmd) {
			return c.pool.refusalOfDatabases(cmd.args[3:])
		}
	case "sort", "sort_ro":
		for index := range command.SortPatterns(cmd.args) {
			if !c.pool.patternStaysWith(cmd.args[1], cmd.args[index]) {
				return errorKeysApart + ", and put it before the * of a BY or GET pattern"
			}
		}
	}
	return ""
}

// refusalOfDatabases is for a command that reaches beyond the client's database,
// into those among numbers.
func (p *pool) refusalOfDatabases(numbers [][]byte) (refusal string) {
	if p.config.Database != 0 {
		return errorOneDatabase
	}
	for _, number := range numbers {
		refusal = cmp.Or(refusal, p.refusalOfDatabase(number))
	}
	return refusal
}

// patternStaysWith reports whether every key that one of SORT's patterns can
// name may share a command with key. Whatever the * stands for must make no
// difference, so it is tried with an id, a word and hash tags.
func (p *pool) patternStaysWith(key, pattern []byte) bool {
	before, after, namesKeys := bytes.Cut(pattern, []byte("*"))
	after, _, _ = bytes.Cut(after, []byte("->"))
	for _, element := range []string{"", "1", "2", "a", "b", "{a}", "{b}", "}"} {
		if namesKeys && !p.together(key, slices.Concat(before, []byte(element), after)) {
			return false
		}
	}
	return true
}

func (t *task) databaseSize(cmd call) []byte {
	sizes := t.broadcast(cmd.words()...)
	if failure := firstError(sizes); failure != nil {
		return failure
	}
	return intReply(sum(sizes))
}

// randomKey picks a shard by its share of the keys.
func (t *task) randomKey(cmd call) []byte {
	shards := t.pool.shards
	sizes := t.broadcast("DBSIZE")
	if failure := firstError(sizes); failure != nil {
		return failure
	}
	for total, strays := sum(sizes), 0; total > 0 && strays < maxStrayDraws; total = sum(sizes) {
		index := 0
		for rank := rand.Int64N(total); rank >= sizes[index].Int; index++ {
			rank -= sizes[index].Int
		}
		switch key := t.call(shards[index], cmd.words()...); {
		case key.Null:
			sizes[index].Int = 0 // Its keys have expired since.
		case key.Err() != nil || shards[index].owns(key.Text):
			return key.Raw
		default:
			strays++
		}
	}
	return resp.AppendNull(nil, t.lane.protocol)
}

func (t *task) keys(cmd call) []byte {
	found := t.pool.ownedKeys()
	for _, s := range t.pool.shards {
		t.send(t.linkTo(s), cmd.words()...)
	}
	replies := t.collectRaw()
	size := 0
	for _, reply := range replies {
		if resp.Kind(reply[0]) != resp.KindArray {
			return reply
		}
		size += len(reply)
	}
	t.compute(size, func() {
		for index, reply := range replies {
			found.add(index, reply)
		}
	})
	return found.appendTo(nil)
}

// changeEveryShard succeeds only if every shard does.
func (t *task) changeEveryShard(cmd call) []byte {
	if refusal := t.refusalOf(cmd); refusal != "" {
		return errorReply(refusal)
	}
	return mergeChanges(t.broadcast(cmd.words()...))
}
