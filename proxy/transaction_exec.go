package proxy

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"keyway/internal/command"
	"keyway/internal/resp"
)

func (c *client) exec(cmd call) verdict {
	tx := c.transaction
	if tx == nil {
		return c.refuse(cmd, command.ErrExecAlone.Error())
	}
	owner := tx.owner(c)
	switch {
	case tx.failure != "":
		c.discard(cmd)
		return c.refuse(cmd, tx.failure)
	case tx.needsTask:
		return c.startTask(cmd, (*task).exec)
	}
	l := c.linkTo(owner)
	if l.congested() {
		return l.stall(c)
	}
	r := c.accept(cmd) // A mirror copies the transaction here.
	c.endTransaction()
	tx.send(c, l, &execution{done: r.complete})
	return taken
}

// owner looks at every key again, because a move may have parted them.
func (tx *transaction) owner(c *client) *shard {
	if tx.firstKey == nil {
		return c.pool.anyShard()
	}
	for _, queued := range tx.queued {
		for _, index := range c.keyIndexes(queued.call) {
			if !c.pool.together(tx.firstKey, queued.args[index]) {
				tx.failure = errorSpans
			}
		}
	}
	return c.pool.owner(tx.firstKey)
}

func (tx *transaction) send(c *client, l *link, to *execution) {
	writes := false
	for _, queued := range tx.queued {
		c.prepareScript(l, queued.call)
	}
	if c.tracker != nil {
		c.tracker.announceCaching(l)
	}
	to.client = c
	l.ask(to, partQueued, false, []byte(encodedMulti))
	for _, queued := range tx.queued {
		if !queued.atProxy {
			writes = writes || mayWrite(queued.spec)
			l.ask(to, partQueued, false, queued.encoded)
		}
	}
	if slices.ContainsFunc(tx.queued, func(queued queuedCall) bool { return queued.spec.Name == "select" && !queued.atProxy }) {
		// Inside the transaction, so that the shard refuses the whole if it would not go back.
		to.selects = l
		l.ask(to, partQueued, false, resp.AppendCommand(nil, "SELECT", strconv.Itoa(l.shard.database(l.lane))))
	}
	l.ask(to, partExec, writes, []byte(encodedExec))
	c.confirmLast(l)
	if slices.ContainsFunc(tx.queued, func(queued queuedCall) bool { return queued.spec.Group == "scripting" }) {
		l.markScriptEnd()
	}
}

// execution receives a shard's replies to a transaction.
type execution struct {
	client *client
	// refusal is the first error at queueing, which the client was not there to see.
	refusal []byte
	done    func(reply []byte)
	// selects is the link, if the last result is that of going back to its database.
	selects *link
}

const (
	partQueued = iota
	partExec
)

func (e *execution) receive(part int, reply []byte) {
	switch {
	case part == partExec && e.refusal != nil && bytes.HasPrefix(reply, []byte("-EXECABORT")):
		e.done(fmt.Appendf(nil, "-EXECABORT Transaction discarded because of: %s", e.refusal[1:]))
	case part == partExec:
		if e.selects != nil {
			if results, _ := resp.Decode(reply); len(results.Elements) > 0 && bytes.HasPrefix(results.Elements[len(results.Elements)-1].Raw, []byte("-NOPERM")) {
				defer e.selects.startOver(errors.New("it has begun to refuse SELECT"))
			}
		}
		e.done(reply)
	case e.refusal == nil && resp.IsError(reply):
		e.refusal = bytes.Clone(reply)
	}
}

// exec runs a transaction that is watched, or that the proxy has a part in.
func (t *task) exec(call) []byte {
	tx := t.endTransaction()
	owner := tx.owner(t.client)
	l := t.linkTo(owner)
	for _, queued := range tx.queued {
		if callsFunction(queued.spec) && !l.knowsFunction(queued.args[1]) {
			t.restoreFunctions(owner)
		}
	}
	if t.watch != nil {
		if l = t.watch.link; !t.watch.holds(t.client) {
			t.unwatch()
			return resp.AppendNullArray(nil, t.lane.protocol)
		}
		l.moveTo(t.lane)
	}

	t.replies, t.missing = make([][]byte, 1), 1
	tx.send(t.client, l, &execution{done: func(reply []byte) { t.receive(0, reply) }})
	reply := t.collectRaw()[0]
	if t.unwatch(); isSlotMoving(reply) {
		return resp.AppendNullArray(nil, t.lane.protocol)
	}
	if resp.Kind(reply[0]) != resp.KindArray || isNull(reply) {
		return reply
	}
	return t.completeResults(tx, reply)
}

// completeResults adds the proxy's part to the results of a shard's EXEC.
func (t *task) completeResults(tx *transaction, executed []byte) []byte {
	_, results := resp.Header(executed)
	reply := resp.AppendArrayHeader(nil, len(tx.queued))
	for _, queued := range tx.queued {
		run := t.pool.worker.server.handlers[queued.spec.ID].run
		if queued.denial != nil {
			reply = append(reply, queued.denial...)
			continue
		}
		if queued.atProxy {
			reply = append(reply, run(t, queued.call)...)
			continue
		}
		if len(results) == 0 {
			return errorReply("ERR the shard's reply to EXEC is too short" + outcomeMaybeApplied)
		}
		var result []byte
		switch result, results = resp.Next(results); {
		case resp.IsError(result):
		case queued.spec.Name == "select":
			result = run(t, queued.call)
		case queued.spec.Route == command.RoutePubSub:
			result = intReply(t.pool.audience.receivers(queued.call))
		}
		reply = append(reply, result...)
	}
	return reply
}
