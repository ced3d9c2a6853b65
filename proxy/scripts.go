package proxy

import (
	"bytes"
	"slices"
	"strings"

	"keyway/internal/resp"
)

func addScriptCommands(table handlerTable) {
	table.add(routed(func(c *client, cmd call) verdict {
		owner := c.commonOwner(cmd)
		if owner == nil {
			return c.refuse(cmd, errorKeysApart)
		}
		c.noteScript(cmd)
		return c.forwardScript(owner, cmd)
	}), "eval", "eval_ro")
	table.add(routed((*client).evalByDigest), "evalsha", "evalsha_ro")
	table.add(asTask((*task).loadScript), "script|load")
	table.add(asTask((*task).scriptsExist), "script|exists")
	table.add(asTask(func(t *task, cmd call) []byte {
		replies := t.broadcast(cmd.words()...)
		if slices.ContainsFunc(replies, succeeded) {
			t.pool.scripts.forgetAll()
		}
		return mergeChanges(replies)
	}), "script|flush")
	table.add(asTask((*task).killScript), "script|kill", "function|kill")
}

// evalByDigest makes sure that the shard has the script before it sends the call, which is
// never tried again: a script that has run can return NOSCRIPT too. The script is sent
// ahead, unless it is large and the client has nothing else to do but wait for a look.
func (c *client) evalByDigest(cmd call) verdict {
	owner := c.commonOwner(cmd)
	if owner == nil {
		return c.refuse(cmd, errorKeysApart)
	}
	l := c.linkTo(owner)
	if l.congested() {
		return l.stall(c)
	}
	_, body, _ := c.pool.scripts.named(cmd.args[1])
	if len(body) <= maxScriptAheadBytes || c.pipelining() {
		c.prepareScript(l, cmd)
		return c.forwardScript(owner, cmd)
	}
	return c.startTask(cmd, func(t *task, cmd call) []byte {
		switch found := t.call(owner, "SCRIPT", "EXISTS", string(cmd.args[1])); {
		case isShardFailure(found.Raw):
			return failedBeforeWriting(found.Raw)
		case elementAt(found, 0).Int == 0:
			t.linkTo(owner).tell("SCRIPT", "LOAD", body)
		}
		return t.call(owner, cmd.words()...).Raw
	})
}

// noteScript remembers the script that a command would leave in one Redis's cache.
func (c *client) noteScript(cmd call) {
	switch cmd.spec.Name {
	case "script|load":
		c.pool.scripts.remember(cmd.args[2])
	case "eval", "eval_ro":
		if string(cmd.args[2]) == "0" || len(c.keyIndexes(cmd)) > 0 {
			c.pool.scripts.remember(cmd.args[1])
		}
	}
}

// prepareScript notes a script that is about to be sent, or sends ahead one that
// is about to be called by its digest: once for each batch of a client's input.
func (c *client) prepareScript(l *link, cmd call) {
	if !strings.HasPrefix(cmd.spec.Name, "evalsha") {
		c.noteScript(cmd)
		return
	}
	id, body, known := c.pool.scripts.named(cmd.args[1])
	if l.learned.scriptsAt != c.now() {
		l.learned.scripts, l.learned.scriptsAt = l.learned.scripts[:0], c.now()
	}
	if known && !slices.Contains(l.learned.scripts, id) {
		l.learned.scripts = append(l.learned.scripts, id)
		l.tell("SCRIPT", "LOAD", body)
	}
}

// loadScript succeeds if any shard does: the others get the script when they need it.
func (t *task) loadScript(cmd call) []byte {
	replies := t.broadcast(cmd.words()...)
	if slices.ContainsFunc(replies, succeeded) {
		t.pool.scripts.remember(cmd.args[2])
	}
	return bestReply(replies)
}

// scriptsExist says 1 for a script that EVALSHA would find on every shard.
func (t *task) scriptsExist(cmd call) []byte {
	digests, first := cmd.args[2:], t.pool.anyShard()
	for _, digest := range digests {
		if _, body, known := t.pool.scripts.named(digest); known {
			t.linkTo(first).tell("SCRIPT", "LOAD", body) // It may not compile.
		}
	}
	replies := t.broadcast(cmd.words()...)
	if failure := bestReply(replies); resp.IsError(failure) {
		return failure
	}
	replies = slices.DeleteFunc(replies, func(v resp.Value) bool { return !succeeded(v) })
	reply := resp.AppendArrayHeader(nil, len(digests))
	for i, digest := range digests {
		var holders int64
		for _, shardReply := range replies {
			holders += elementAt(shardReply, i).Int
		}
		_, _, known := t.pool.scripts.named(digest)
		reply = resp.AppendBool(reply, resp.RESP2, holders == int64(len(replies)) || known && holders > 0)
	}
	return reply
}

// killScript takes links of its own: the shared ones wait behind the script.
func (t *task) killScript(cmd call) []byte {
	for _, s := range t.pool.shards {
		l := newLink(s, defaultLane)
		l.unfenced = true
		defer l.discard()
		t.send(l, cmd.words()...)
	}
	replies := t.collect()
	busy := slices.DeleteFunc(slices.Clone(replies), func(v resp.Value) bool { return bytes.HasPrefix(v.Text, []byte("NOTBUSY")) })
	if len(busy) == 0 {
		return replies[0].Raw
	}
	return bestReply(busy)
}
