package keycmd

import (
	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/internal/redis/command"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
)

func parseExpiryCondition(args [][]byte) (when commands.ExpiryCondition, err error) {
	for _, arg := range args {
		switch {
		case command.Is(arg, "nx"):
			when.IfNone = true
		case command.Is(arg, "xx"):
			when.IfAny = true
		case command.Is(arg, "gt"):
			when.IfLater = true
		case command.Is(arg, "lt"):
			when.IfSooner = true
		default:
			return when, reply.Errorf("ERR Unsupported option %s", command.Echoed(arg))
		}
	}
	switch {
	case when.IfNone && (when.IfAny || when.IfLater || when.IfSooner):
		err = resp.ServerError("ERR NX and XX, GT or LT options at the same time are not compatible")
	case when.IfLater && when.IfSooner:
		err = resp.ServerError("ERR GT and LT options at the same time are not compatible")
	}
	return when, err
}

func expire(c *commands.Context, args [][]byte, format commands.TimeFormat) error {
	when, err := parseExpiryCondition(args[3:])
	if err != nil {
		return err
	}
	amount, err := parse.Int(args[2])
	if err != nil {
		return err
	}
	deadline, err := format.Deadline(c, amount)
	if err != nil {
		return err
	}
	entry := c.DB.Edit(args[1])
	applies := entry != nil && when.Allows(c.DB.Deadline(entry), deadline)
	if applies {
		c.ExpireAt(entry, deadline)
	}
	c.Reply.Flag(applies)
	return nil
}

func timeToLive(c *commands.Context, args [][]byte, format commands.TimeFormat) error {
	const noKey, noDeadline = -2, -1
	switch entry := c.DB.Inspect(args[1]); {
	case entry == nil:
		c.Reply.Int(noKey)
	case c.DB.Deadline(entry) == keyspace.NoDeadline:
		c.Reply.Int(noDeadline)
	default:
		unit, zero := format.Scale(c)
		millis := uint64(int64(c.DB.Deadline(entry)) - zero)
		c.Reply.Int64(int64((millis + uint64(unit/2)) / uint64(unit)))
	}
	return nil
}

func persist(c *commands.Context, args [][]byte) error {
	entry := c.DB.Edit(args[1])
	c.Reply.Flag(entry != nil && c.Persist(entry))
	return nil
}
