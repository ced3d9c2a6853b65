package proxy

import (
	"strings"

	"keyway/internal/command"
	"keyway/internal/resp"
)

const (
	errorSpans = "EXECABORT Transaction discarded because its keys may be on different shards: " + fixByHashTag
	// queuedOverheadBytes is roughly what an argument costs to keep, beyond its bytes.
	queuedOverheadBytes = 64

	encodedMulti = "*1\r\n$5\r\nMULTI\r\n"
	encodedExec  = "*1\r\n$4\r\nEXEC\r\n"
)

// transaction is what a client has queued since MULTI. No shard sees any of it
// before EXEC, and then all of it in one piece, so it can share a link and a
// refusal leaves nothing behind.
type transaction struct {
	queued    []queuedCall
	sizeBytes int
	firstKey  []byte
	// failure is EXEC's error, once the transaction cannot succeed.
	failure string
	// needsTask says that EXEC is more than sending the queue down the usual link.
	needsTask bool
}

type queuedCall struct {
	call
	// atProxy marks a command that touches no data. The proxy answers it right
	// after the shard has run the others.
	atProxy bool
	// denial is the result of a command that the user may not run. The call is then a stand-in.
	denial []byte
}

func addTransactionCommands(table handlerTable) {
	table.add(atOnce((*client).multi), "multi")
	table.add(routed((*client).exec), "exec")
	table.add(atOnce((*client).discard), "discard")
	table.add(routed((*client).startWatch), "watch")
	table.add(atOnce(func(c *client, _ call) []byte {
		c.unwatch()
		return replyOK
	}), "unwatch")
}

func controlsTransaction(spec *command.Spec) bool {
	return spec.Route == command.RouteTransaction && spec.Name != "unwatch" || spec.Name == "quit" || spec.Name == "reset"
}

func (c *client) multi(call) []byte {
	if c.transaction != nil {
		return errorReply(command.ErrNestedMulti)
	}
	c.transaction = &transaction{}
	c.modes |= modeQueueing
	if c.watch != nil {
		c.transaction.firstKey, c.transaction.failure, c.transaction.needsTask = c.watch.key, c.watch.failure, true
	}
	return replyOK
}

func (c *client) discard(call) []byte {
	if c.endTransaction() == nil {
		return errorReply(command.ErrDiscardAlone)
	}
	c.unwatch()
	return replyOK
}

func (c *client) endTransaction() *transaction {
	ended := c.transaction
	c.transaction = nil
	c.modes &^= modeQueueing
	return ended
}

// reject refuses a command before it runs, which dooms an open transaction.
func (c *client) reject(cmd call, text string) verdict {
	if cmd.spec != nil && cmd.spec.Name == "exec" {
		c.discard(cmd)
		return c.refuse(cmd, "EXECABORT Transaction discarded because of: "+strings.TrimPrefix(text, "ERR "))
	}
	if tx := c.transaction; tx != nil && tx.failure == "" {
		tx.queued, tx.failure = nil, command.ErrDoomed.Error()
		if strings.HasPrefix(text, "CROSSSLOT") {
			tx.failure = errorSpans
		}
	}
	return c.refuse(cmd, text)
}

func (c *client) queue(cmd call) verdict {
	tx := c.transaction
	atProxy, refusal := c.placeInTransaction(cmd)
	if tx.sizeBytes += len(cmd.encoded) + len(cmd.args)*queuedOverheadBytes; tx.sizeBytes > resp.MaxRequestBytes {
		refusal = "ERR a transaction may not queue more than 1 GB"
	}
	if refusal != "" {
		return c.reject(cmd, refusal)
	}
	if tx.failure != "" {
		return c.answer(cmd, replyQueued)
	}
	cmd = c.pool.jitter(cmd).clone()
	for _, index := range c.keyIndexes(cmd) {
		if tx.firstKey == nil {
			tx.firstKey = cmd.args[index]
		} else if !c.pool.together(tx.firstKey, cmd.args[index]) {
			return c.reject(cmd, errorKeysApart)
		}
	}
	tx.queued = append(tx.queued, queuedCall{call: cmd, atProxy: atProxy})
	tx.needsTask = tx.needsTask || !cmd.spec.HasKeys() || callsFunction(cmd.spec)
	return c.answer(cmd, replyQueued)
}

// placeInTransaction decides who runs a queued command, or says why nobody can.
func (c *client) placeInTransaction(cmd call) (atProxy bool, refusal string) {
	spec := cmd.spec
	run := c.pool.worker.server.handlers[spec.ID].run
	switch {
	case spec.Flags.Has(command.NoMulti), spec.Name == "monitor", strings.HasSuffix(spec.Name, "subscribe"), hidesKeys(spec):
		return false, command.ErrNotInTransaction.Error()
	case spec.Route == command.RouteRefused && run == nil:
		return false, errorRefused(spec)
	case spec.HasKeys():
		return false, c.refusalOf(cmd)
	case spec.Name == "select":
		return c.pool.config.Database != 0, c.pool.refusalOfDatabase(cmd.args[1])
	case spec.Name == "wait", spec.Name == "waitaof", run == nil:
		return false, ""
	case coversKeyspace(spec) && len(c.pool.shards) > 1:
		return false, "ERR " + spec.Title() + " spans every shard, so it cannot be part of a transaction: send it outside MULTI"
	case coversKeyspace(spec):
		return false, c.refusalOf(cmd)
	}
	return true, ""
}

// reviewTransaction judges the queue again at EXEC, since the rules may have changed. As
// in Redis, a command that the user may not run fails alone. A guard refuses the whole.
func (c *client) reviewTransaction() (refusal string) {
	tx := c.transaction
	for i, queued := range tx.queued {
		if queued.denial != nil {
			continue
		}
		if refusal := c.guardRefusal(queued.call); refusal != "" {
			return refusal
		}
		if v := c.user.Check(queued.spec, queued.args); !v.Allowed() {
			denial := errorReply(c.user.RefusalAtExec(v, queued.spec, queued.args))
			tx.queued[i], tx.needsTask = queuedCall{callOf([]string{"PING"}), true, denial}, true
		}
	}
	return ""
}
