package backend

import (
	"math"

	"keyway/backend/internal/keyspace"
	"keyway/internal/command"
	"keyway/internal/redis/reply"
	"keyway/internal/resp"
)

func expiryCommands() family {
	return family{
		"expire":      inSeconds.expire,
		"pexpire":     inMillis.expire,
		"expireat":    atSeconds.expire,
		"pexpireat":   atMillis.expire,
		"ttl":         inSeconds.tell,
		"pttl":        inMillis.tell,
		"expiretime":  atSeconds.tell,
		"pexpiretime": atMillis.tell,
		"persist":     persist,
	}
}

// earliestDeadline stands for any at or before the Unix epoch. It has passed as
// surely, and is not NoDeadline.
const earliestDeadline keyspace.Deadline = 1

// timeFormat is one of the four ways in which commands spell a deadline.
type timeFormat uint8

const (
	inSeconds timeFormat = iota
	inMillis
	atSeconds
	atMillis
)

// timeKeywords returns the option that announces each format.
func timeKeywords() [4]string {
	return [...]string{inSeconds: "ex", inMillis: "px", atSeconds: "exat", atMillis: "pxat"}
}

// scale returns the format's unit and its zero, in Unix milliseconds.
func (format timeFormat) scale(c *client) (unit, zero int64) {
	unit = 1
	if format == inSeconds || format == atSeconds {
		unit = 1000
	}
	if format == inSeconds || format == inMillis {
		zero = c.server.keyspace.NowMillis
	}
	return unit, zero
}

func (format timeFormat) deadline(c *client, amount int64) (keyspace.Deadline, error) {
	unit, zero := format.scale(c)
	if amount > (math.MaxInt64-zero)/unit || amount < math.MinInt64/unit {
		return 0, c.errInvalidExpiry()
	}
	return keyspace.Deadline(zero + amount*unit), nil
}

func (c *client) errInvalidExpiry() error {
	return reply.Errorf("ERR invalid expire time in '%s' command", c.spec.Name)
}

// expiryCondition is the options of EXPIRE.
type expiryCondition struct{ ifNone, ifAny, ifLater, ifSooner bool }

func parseExpiryCondition(args [][]byte) (when expiryCondition, err error) {
	for _, arg := range args {
		switch {
		case is(arg, "nx"):
			when.ifNone = true
		case is(arg, "xx"):
			when.ifAny = true
		case is(arg, "gt"):
			when.ifLater = true
		case is(arg, "lt"):
			when.ifSooner = true
		default:
			return when, reply.Errorf("ERR Unsupported option %s", command.Echoed(arg))
		}
	}
	switch {
	case when.ifNone && (when.ifAny || when.ifLater || when.ifSooner):
		err = resp.ServerError("ERR NX and XX, GT or LT options at the same time are not compatible")
	case when.ifLater && when.ifSooner:
		err = resp.ServerError("ERR GT and LT options at the same time are not compatible")
	}
	return when, err
}

func (when expiryCondition) allows(current, wanted keyspace.Deadline) bool {
	if current == keyspace.NoDeadline {
		return !when.ifAny && !when.ifLater
	}
	return !when.ifNone && (!when.ifLater || wanted > current) && (!when.ifSooner || wanted < current)
}

func (format timeFormat) expire(c *client, args [][]byte) error {
	when, err := parseExpiryCondition(args[3:])
	if err != nil {
		return err
	}
	amount, err := parseInt(args[2])
	if err != nil {
		return err
	}
	deadline, err := format.deadline(c, amount)
	if err != nil {
		return err
	}
	entry := c.db.Edit(args[1])
	applies := entry != nil && when.allows(c.db.Deadline(entry), deadline)
	if applies {
		c.expireAt(entry, deadline)
	}
	c.reply.Flag(applies)
	return nil
}

// hasPassed is false while history is replayed: a later command may extend the deadline.
func (c *client) hasPassed(deadline keyspace.Deadline) bool {
	return (c.server.keyspace.Expiry != keyspace.ExpiryIgnored || deadline <= 0) && int64(deadline) <= c.server.keyspace.NowMillis
}

func (c *client) expireAt(entry *keyspace.Entry, deadline keyspace.Deadline) {
	if c.hasPassed(deadline) {
		c.propagateAs("DEL", entry.Key())
		c.db.Delete(entry, keyspace.Generic.Event("del"))
		return
	}
	c.db.SetDeadline(entry, deadline, keyspace.Generic.Event("expire"))
	if c.propagates() {
		c.propagateAs("PEXPIREAT", entry.Key(), decimal(deadline))
	}
}

func (format timeFormat) tell(c *client, args [][]byte) error {
	const noKey, noDeadline = -2, -1
	switch entry := c.db.Inspect(args[1]); {
	case entry == nil:
		c.reply.Int(noKey)
	case c.db.Deadline(entry) == keyspace.NoDeadline:
		c.reply.Int(noDeadline)
	default:
		unit, zero := format.scale(c)
		millis := uint64(int64(c.db.Deadline(entry)) - zero)
		c.reply.Int64(int64((millis + uint64(unit/2)) / uint64(unit)))
	}
	return nil
}

func persist(c *client, args [][]byte) error {
	entry := c.db.Edit(args[1])
	c.reply.Flag(entry != nil && c.persist(entry))
	return nil
}

func (c *client) persist(entry *keyspace.Entry) (changed bool) {
	if c.db.Deadline(entry) == keyspace.NoDeadline {
		return false
	}
	c.db.SetDeadline(entry, keyspace.NoDeadline, keyspace.Generic.Event("persist"))
	c.propagateAs("PERSIST", entry.Key())
	return true
}
