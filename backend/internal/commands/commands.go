// Package commands is what the store's data commands are written against: the [Context]
// that they run in, and what several types' commands share. Each package below it has
// one type's commands, and none knows of connections, files or replicas.
//
// A [Handler] checks everything before it changes anything. It changes keys through
// package keyspace, and never notifies, accounts or wakes anyone itself.
//
// A command that has changed a key is passed on to the append-only file and the replicas
// as it came. One whose outcome depends on the time, on chance or on having waited names
// its effect instead, with [Context.PropagateAs].
package commands

import (
	"math"
	"strconv"

	"keyway/backend/internal/effects"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/settings"
	"keyway/internal/redis/command"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
	"keyway/internal/redis/script"
)

// Handler runs a command whose arity has been checked. args[0] is its name, and args are
// valid only until it returns. The text of an error is the reply, and starts with a code
// such as ERR; what the handler had written is then taken back.
type Handler func(c *Context, args [][]byte) error

// Table maps full command names, such as "object|freq", to their handlers.
type Table map[string]Handler

// Context is all that a command may use.
type Context struct {
	// DB is the selected database of Keyspace.
	DB    *keyspace.DB
	Reply reply.Writer
	// Spec is the running command, or the last one.
	Spec     *command.Spec
	Keyspace *keyspace.Keyspace
	Settings *settings.Settings
	Effects  *effects.Recorder
	Client   Client
	// InScript is true of a script's commands, and IsReplaying of those that come from
	// the append-only file or from a primary.
	InScript, IsReplaying bool
}

// Client is the sender of a command.
type Client interface {
	// MayBlock is false inside transactions and scripts.
	MayBlock() bool
	// Block is the last act of a handler that has nothing to answer yet. If the client may
	// not block, it writes the reply for a timeout.
	Block(Wait)
	// Wake has the commands that are blocked on a key run again, as a change to it would.
	Wake(key []byte)
	// Fail writes an error as one part of a reply, and counts it.
	Fail(error)
}

// Redis's error replies that several types' commands share.
const (
	ErrNotFinite   = resp.ServerError("ERR increment would produce NaN or Infinity")
	ErrNoKeys      = resp.ServerError("ERR numkeys should be greater than 0")
	ErrTooFewKeys  = resp.ServerError("ERR Number of keys can't be greater than number of args")
	ErrCountTooLow = resp.ServerError("ERR COUNT must be > 0")
	ErrNoSuchKey   = resp.ServerError("ERR no such key")
	ErrBadChecksum = resp.ServerError("ERR DUMP payload version or checksum are wrong")
)

// Propagates reports whether it is worth building arguments for [Context.PropagateAs].
func (c *Context) Propagates() bool { return c.Effects.Targets != 0 }

// PropagateAs passes a command on in place of the running one. Several calls add up.
func (c *Context) PropagateAs(name string, args ...[]byte) {
	c.Effects.Replace()
	c.Effects.Add(c.DB.Index(), script.ToAll, []byte(name), args)
}

// Decimal spells a number as an argument.
func Decimal[Number ~int | ~int64](number Number) []byte {
	return strconv.AppendInt(nil, int64(number), 10)
}

// ParseDB returns the database whose number is arg.
func (c *Context) ParseDB(arg []byte) (*keyspace.DB, error) {
	index, err := parse.Between(arg, math.MinInt32, math.MaxInt32)
	if err != nil {
		return nil, err
	}
	if index < 0 || index >= c.Keyspace.Databases() {
		return nil, command.ErrNoSuchDatabase
	}
	return c.Keyspace.DB(index), nil
}
