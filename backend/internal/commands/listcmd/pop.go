package listcmd

import (
	"bytes"
	"slices"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/container/quicklist"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/types/list"
	"keyway/internal/redis/command"
)

func parseListEnd(arg []byte) (listEnd, error) {
	switch {
	case command.Is(arg, "left"):
		return listHead, nil
	case command.Is(arg, "right"):
		return listTail, nil
	}
	return 0, command.ErrSyntax
}

func (end listEnd) keyword() []byte {
	if end == listHead {
		return []byte("LEFT")
	}
	return []byte("RIGHT")
}

// take removes count elements, which must exist, and writes them.
func (end listEnd) take(c *commands.Context, draft *listDraft, count int) {
	if count == 0 {
		return
	}
	if count == 1 {
		c.Reply.Entry(draft.Value.Peek(quicklist.End(end)))
	} else {
		for element := range draft.Value.Range(quicklist.End(end), 0, count) {
			c.Reply.Entry(element)
		}
	}
	draft.Value.Drop(c.Settings.ListLimit(), quicklist.End(end), count)
	draft.CommitChanges(end.event("lpop", "rpop"), count)
}

// takeArray is take for up to count elements, as an array.
func (end listEnd) takeArray(c *commands.Context, draft *listDraft, count int) {
	count = min(count, draft.Value.Len())
	c.Reply.Array(count)
	end.take(c, draft, count)
}

func (end listEnd) pop(c *commands.Context, args [][]byte) error {
	if len(args) > 3 {
		return command.WrongArity(c.Spec)
	}
	count, hasCount, err := parse.PopCount(args)
	if err != nil {
		return err
	}
	draft, err := keyspace.Open[list.List](c.DB, args[1])
	switch {
	case err != nil:
		return err
	case draft.Exists() && hasCount:
		end.takeArray(c, &draft, count)
	case draft.Exists():
		end.take(c, &draft, 1)
	case hasCount:
		c.Reply.NullArray()
	default:
		c.Reply.Null()
	}
	return nil
}

func (end listEnd) blockingPop(c *commands.Context, args [][]byte) error {
	return commands.PopFirst(c, commands.BlockingPopOf(args), list.Type, func(key []byte, draft *listDraft) {
		c.Reply.Array(2)
		c.Reply.Bulk(key)
		end.take(c, draft, 1)
		c.PropagateAs(end.popName(), key)
	})
}

func (end listEnd) popName() string {
	if end == listHead {
		return "LPOP"
	}
	return "RPOP"
}

func lmPop(c *commands.Context, args [][]byte) error {
	return popLists(c, commands.PopRequest{}, args[1:])
}

func blmPop(c *commands.Context, args [][]byte) error {
	return popLists(c, commands.PopRequest{Timeout: args[1], Retry: args}, args[2:])
}

func popLists(c *commands.Context, request commands.PopRequest, args [][]byte) error {
	end, count, err := commands.ParseMultiPop(&request, args, parseListEnd)
	if err != nil {
		return err
	}
	return commands.PopFirst(c, request, list.Type, func(key []byte, draft *listDraft) {
		c.Reply.Array(2)
		c.Reply.Bulk(key)
		end.takeArray(c, draft, count)
		c.PropagateAs(end.popName(), key, commands.Decimal(count))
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

func rPopLPush(c *commands.Context, args [][]byte) error {
	return listMove{listTail, listHead}.run(c, args)
}

func brPopLPush(c *commands.Context, args [][]byte) error {
	return listMove{listTail, listHead}.runOrBlock(c, args)
}

func lMove(c *commands.Context, args [][]byte) error {
	m, err := parseListMove(args)
	if err != nil {
		return err
	}
	return m.run(c, args)
}

func blMove(c *commands.Context, args [][]byte) error {
	m, err := parseListMove(args)
	if err != nil {
		return err
	}
	return m.runOrBlock(c, args)
}

func (m listMove) runOrBlock(c *commands.Context, args [][]byte) error {
	timeout, err := c.ParseTimeoutSeconds(args[len(args)-1])
	if err != nil {
		return err
	}
	if c.Client.MayBlock() && c.DB.Peek(args[1]) == nil {
		c.Client.Block(commands.Wait{Keys: args[1:2], Type: list.Type, Timeout: timeout, Retry: args})
		return nil
	}
	return m.run(c, args)
}

func (m listMove) run(c *commands.Context, args [][]byte) error {
	source, err := keyspace.Open[list.List](c.DB, args[1])
	if err != nil {
		return err
	}
	if !source.Exists() {
		c.Reply.Null()
		return nil
	}
	second, err := keyspace.Open[list.List](c.DB, args[2])
	if err != nil {
		return err
	}
	target := &second
	if bytes.Equal(args[1], args[2]) {
		target = &source
	}
	// Both may be one list, so it is changed in full before either is committed.
	element := slices.Clone(source.Value.Peek(quicklist.End(m.from)).Bytes(nil))
	source.Value.Drop(c.Settings.ListLimit(), quicklist.End(m.from), 1)
	target.Value.Push(c.Settings.ListLimit(), quicklist.End(m.to), element)
	target.Commit(m.to.event("lpush", "rpush"))
	source.CommitChanges(m.from.event("lpop", "rpop"), 0)
	c.Reply.Bulk(element)
	if c.Spec.Flags.Has(command.Blocking) {
		c.PropagateAs("LMOVE", args[1], args[2], m.from.keyword(), m.to.keyword())
	}
	return nil
}
