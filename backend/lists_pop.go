package backend

import (
	"slices"

	"keyway/backend/internal/container/quicklist"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/types/list"
	"keyway/internal/command"
)

func parseListEnd(arg []byte) (listEnd, error) {
	switch {
	case is(arg, "left"):
		return listHead, nil
	case is(arg, "right"):
		return listTail, nil
	}
	return 0, errSyntax
}

func (end listEnd) keyword() []byte {
	if end == listHead {
		return []byte("LEFT")
	}
	return []byte("RIGHT")
}

// take removes count elements, which must exist, and writes them.
func (end listEnd) take(c *client, draft *listDraft, count int) {
	if count == 0 {
		return
	}
	if count == 1 {
		c.reply.Entry(draft.Value.Peek(quicklist.End(end)))
	} else {
		for element := range draft.Value.Range(quicklist.End(end), 0, count) {
			c.reply.Entry(element)
		}
	}
	draft.Value.Drop(c.server.listLimit(), quicklist.End(end), count)
	draft.CommitChanges(end.event("lpop", "rpop"), count)
}

// takeArray is take for up to count elements, as an array.
func (end listEnd) takeArray(c *client, draft *listDraft, count int) {
	count = min(count, draft.Value.Len())
	c.reply.Array(count)
	end.take(c, draft, count)
}

func (end listEnd) pop(c *client, args [][]byte) error {
	if len(args) > 3 {
		return command.WrongArity(c.spec)
	}
	count, hasCount, err := parsePopCount(args)
	if err != nil {
		return err
	}
	draft, err := keyspace.Open[list.List](c.db, args[1])
	switch {
	case err != nil:
		return err
	case draft.Exists() && hasCount:
		end.takeArray(c, &draft, count)
	case draft.Exists():
		end.take(c, &draft, 1)
	case hasCount:
		c.reply.NullArray()
	default:
		c.reply.Null()
	}
	return nil
}

func (end listEnd) blockingPop(c *client, args [][]byte) error {
	return popFirst(c, blockingPopOf(args), list.Type, func(key []byte, draft *listDraft) {
		c.reply.Array(2)
		c.reply.Bulk(key)
		end.take(c, draft, 1)
		c.propagateAs(end.popName(), key)
	})
}

func (end listEnd) popName() string {
	if end == listHead {
		return "LPOP"
	}
	return "RPOP"
}

func lmPop(c *client, args [][]byte) error { return popLists(c, popRequest{}, args[1:]) }

func blmPop(c *client, args [][]byte) error {
	return popLists(c, popRequest{timeout: args[1], retry: args}, args[2:])
}

func popLists(c *client, request popRequest, args [][]byte) error {
	end, count, err := parseMultiPop(&request, args, parseListEnd)
	if err != nil {
		return err
	}
	return popFirst(c, request, list.Type, func(key []byte, draft *listDraft) {
		c.reply.Array(2)
		c.reply.Bulk(key)
		end.takeArray(c, draft, count)
		c.propagateAs(end.popName(), key, decimal(count))
	})
}

// listMove is what LMOVE and its relatives ask for.
type listMove struct{ from, to listEnd }

func parseListMove(args [][]byte) (m listMove, err error) {
	if m.from, err = parseListEnd(args[3]); err == nil {
		m.to, err = parseListEnd(args[4])
	}
	return m, err
}

func rPopLPush(c *client, args [][]byte) error { return listMove{listTail, listHead}.run(c, args) }

func brPopLPush(c *client, args [][]byte) error {
	return listMove{listTail, listHead}.runOrBlock(c, args)
}

func lMove(c *client, args [][]byte) error {
	m, err := parseListMove(args)
	if err != nil {
		return err
	}
	return m.run(c, args)
}

func blMove(c *client, args [][]byte) error {
	m, err := parseListMove(args)
	if err != nil {
		return err
	}
	return m.runOrBlock(c, args)
}

func (m listMove) runOrBlock(c *client, args [][]byte) error {
	timeout, err := c.parseTimeoutSeconds(args[len(args)-1])
	if err != nil {
		return err
	}
	if c.mayBlock() && c.db.Peek(args[1]) == nil {
		c.block(blockOn{keys: args[1:2], valueType: list.Type, timeout: timeout, retry: args})
		return nil
	}
	return m.run(c, args)
}

func (m listMove) run(c *client, args [][]byte) error {
	source, err := keyspace.Open[list.List](c.db, args[1])
	if err != nil {
		return err
	}
	if !source.Exists() {
		c.reply.Null()
		return nil
	}
	target, err := keyspace.Open[list.List](c.db, args[2])
	if err != nil {
		return err
	}
	// Both may be one list, so it is changed in full before either is committed.
	element := slices.Clone(source.Value.Peek(quicklist.End(m.from)).Bytes(nil))
	source.Value.Drop(c.server.listLimit(), quicklist.End(m.from), 1)
	target.Value.Push(c.server.listLimit(), quicklist.End(m.to), element)
	target.Commit(m.to.event("lpush", "rpush"))
	source.CommitChanges(m.from.event("lpop", "rpop"), 0)
	c.reply.Bulk(element)
	if c.spec.Flags.Has(command.Blocking) {
		c.propagateAs("LMOVE", args[1], args[2], m.from.keyword(), m.to.keyword())
	}
	return nil
}
