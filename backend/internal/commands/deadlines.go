package commands

import (
	"math"

	"keyway/backend/internal/keyspace"
	"keyway/internal/redis/reply"
)

// EarliestDeadline stands for any at or before the Unix epoch. It has passed as
// surely, and is not NoDeadline.
const EarliestDeadline keyspace.Deadline = 1

// TimeFormat is one of the four ways in which commands spell a deadline.
type TimeFormat uint8

// The formats: a time from now, or a Unix time.
const (
	InSeconds TimeFormat = iota
	InMillis
	AtSeconds
	AtMillis
)

// TimeKeywords returns the option that announces each format.
func TimeKeywords() [4]string {
	return [...]string{InSeconds: "ex", InMillis: "px", AtSeconds: "exat", AtMillis: "pxat"}
}

// Bind makes a handler of a command that exists once for each format.
func (format TimeFormat) Bind(run func(c *Context, args [][]byte, format TimeFormat) error) Handler {
	return func(c *Context, args [][]byte) error { return run(c, args, format) }
}

// Scale returns the format's unit and its zero, in Unix milliseconds.
func (format TimeFormat) Scale(c *Context) (unit, zero int64) {
	unit = 1
	if format == InSeconds || format == AtSeconds {
		unit = 1000
	}
	if format == InSeconds || format == InMillis {
		zero = c.Keyspace.NowMillis
	}
	return unit, zero
}

// Deadline returns the moment that an amount in this format stands for.
func (format TimeFormat) Deadline(c *Context, amount int64) (keyspace.Deadline, error) {
	unit, zero := format.Scale(c)
	if amount > (math.MaxInt64-zero)/unit || amount < math.MinInt64/unit {
		return 0, c.InvalidExpiryError()
	}
	return keyspace.Deadline(zero + amount*unit), nil
}

// InvalidExpiryError is the reply to a deadline that is out of range.
func (c *Context) InvalidExpiryError() error {
	return reply.Errorf("ERR invalid expire time in '%s' command", c.Spec.Name)
}

// ExpiryCondition is the options of EXPIRE.
type ExpiryCondition struct{ IfNone, IfAny, IfLater, IfSooner bool }

// Allows reports whether a deadline may be changed.
func (when ExpiryCondition) Allows(current, wanted keyspace.Deadline) bool {
	if current == keyspace.NoDeadline {
		return !when.IfAny && !when.IfLater
	}
	return !when.IfNone && (!when.IfLater || wanted > current) && (!when.IfSooner || wanted < current)
}

// HasPassed is false while history is replayed: a later command may extend the deadline.
func (c *Context) HasPassed(deadline keyspace.Deadline) bool {
	return (c.Keyspace.Expiry != keyspace.ExpiryIgnored || deadline <= 0) && int64(deadline) <= c.Keyspace.NowMillis
}

// ExpireAt gives a key a deadline, or deletes it if that has passed.
func (c *Context) ExpireAt(entry *keyspace.Entry, deadline keyspace.Deadline) {
	if c.HasPassed(deadline) {
		c.PropagateAs("DEL", entry.Key())
		c.DB.Delete(entry, keyspace.Generic.Event("del"))
		return
	}
	c.DB.SetDeadline(entry, deadline, keyspace.Generic.Event("expire"))
	if c.Propagates() {
		c.PropagateAs("PEXPIREAT", entry.Key(), Decimal(deadline))
	}
}

// Persist removes a key's deadline.
func (c *Context) Persist(entry *keyspace.Entry) (changed bool) {
	if c.DB.Deadline(entry) == keyspace.NoDeadline {
		return false
	}
	c.DB.SetDeadline(entry, keyspace.NoDeadline, keyspace.Generic.Event("persist"))
	c.PropagateAs("PERSIST", entry.Key())
	return true
}
