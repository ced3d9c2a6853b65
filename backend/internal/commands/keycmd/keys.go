// Package keycmd has the commands for a key of any type: DEL, RENAME, EXPIRE, DUMP, MIGRATE, SORT
// and their like.
package keycmd

import (
	"bytes"
	"crypto/tls"
	"strings"
	"time"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

const errSameObject = resp.ServerError("ERR source and destination objects are the same")

// Table returns the commands. migrateTLS gives the configuration for MIGRATE, or nil for no TLS.
func Table(migrateTLS func() *tls.Config) commands.Table {
	return commands.Table{
		"del":       del,
		"unlink":    del, // Dropping a value takes constant time, whatever its size.
		"exists":    exists,
		"touch":     touch,
		"type":      typeOf,
		"keys":      keys,
		"scan":      scan,
		"randomkey": randomKey,
		"rename":    rename,
		"renamenx":  renameNX,
		"move":      move,
		"copy":      copyKey,

		"expire":      commands.InSeconds.Bind(expire),
		"pexpire":     commands.InMillis.Bind(expire),
		"expireat":    commands.AtSeconds.Bind(expire),
		"pexpireat":   commands.AtMillis.Bind(expire),
		"ttl":         commands.InSeconds.Bind(timeToLive),
		"pttl":        commands.InMillis.Bind(timeToLive),
		"expiretime":  commands.AtSeconds.Bind(timeToLive),
		"pexpiretime": commands.AtMillis.Bind(timeToLive),
		"persist":     persist,

		"dump":           dump,
		"restore":        restore,
		"restore-asking": restore,
		"migrate":        func(c *commands.Context, args [][]byte) error { return migrate(c, args, migrateTLS()) },

		"object|encoding": inspecting(objectEncoding),
		"object|refcount": inspecting(objectRefCount),
		"object|idletime": inspecting(objectIdleTime),
		"object|freq":     inspecting(objectFreq),

		"sort":    sortQuery{mayStore: true}.run,
		"sort_ro": sortQuery{}.run,
	}
}

func del(c *commands.Context, args [][]byte) error {
	deleted := 0
	for _, key := range args[1:] {
		if entry := c.DB.Edit(key); entry != nil {
			c.DB.Delete(entry, keyspace.Generic.Event("del"))
			deleted++
		}
	}
	c.Reply.Int(deleted)
	return nil
}

func exists(c *commands.Context, args [][]byte) error {
	c.Reply.Int(countFound(args[1:], c.DB.Inspect))
	return nil
}

func touch(c *commands.Context, args [][]byte) error {
	noTouch := c.Keyspace.NoTouch
	c.Keyspace.NoTouch = false
	c.Reply.Int(countFound(args[1:], c.DB.Read))
	c.Keyspace.NoTouch = noTouch
	return nil
}

func countFound(keys [][]byte, lookup func([]byte) *keyspace.Entry) (found int) {
	for _, key := range keys {
		if lookup(key) != nil {
			found++
		}
	}
	return found
}

func typeOf(c *commands.Context, args [][]byte) error {
	if entry := c.DB.Inspect(args[1]); entry != nil {
		c.Reply.Status(string(entry.Type()))
	} else {
		c.Reply.Status("none")
	}
	return nil
}

func keys(c *commands.Context, args [][]byte) error {
	filter := commands.NewNameFilter(args[1])
	mark, count := c.Reply.Mark(), 0
	for entry := range c.DB.All() {
		if filter.Passes(entry.Key()) {
			c.Reply.Bulk(entry.Key())
			count++
		}
	}
	c.Reply.ArrayAt(mark, count)
	return nil
}

func randomKey(c *commands.Context, _ [][]byte) error {
	if entry := c.DB.Random(); entry != nil {
		c.Reply.Bulk(entry.Key())
	} else {
		c.Reply.Null()
	}
	return nil
}

func rename(c *commands.Context, args [][]byte) error {
	source := c.DB.Edit(args[1])
	if source == nil {
		return commands.ErrNoSuchKey
	}
	if !bytes.Equal(args[1], args[2]) {
		c.DB.Move(source, c.DB, args[2], keyspace.Generic.Event("rename_from"), keyspace.Generic.Event("rename_to"))
	}
	c.Reply.OK()
	return nil
}

func renameNX(c *commands.Context, args [][]byte) error {
	source := c.DB.Edit(args[1])
	if source == nil {
		return commands.ErrNoSuchKey
	}
	isFree := c.DB.Edit(args[2]) == nil
	if isFree {
		c.DB.Move(source, c.DB, args[2], keyspace.Generic.Event("rename_from"), keyspace.Generic.Event("rename_to"))
	}
	c.Reply.Flag(isFree)
	return nil
}

func move(c *commands.Context, args [][]byte) error {
	target, err := c.ParseDB(args[2])
	if err != nil {
		return err
	}
	if target == c.DB {
		return errSameObject
	}
	source := c.DB.Edit(args[1])
	moves := source != nil && target.Edit(args[1]) == nil
	if moves {
		c.DB.Move(source, target, args[1], keyspace.Generic.Event("move_from"), keyspace.Generic.Event("move_to"))
	}
	c.Reply.Flag(moves)
	return nil
}

func copyKey(c *commands.Context, args [][]byte) error {
	target, replace := c.DB, false
	for o := parse.Options(args[3:]); o.More(); {
		switch {
		case o.Flag("replace"):
			replace = true
		case o.With("db", 1):
			var err error
			if target, err = c.ParseDB(o.Next()); err != nil {
				return err
			}
		default:
			return command.ErrSyntax
		}
	}
	if target == c.DB && bytes.Equal(args[1], args[2]) {
		return errSameObject
	}
	source := c.DB.Read(args[1])
	if source == nil {
		c.Reply.Int(0)
		return nil
	}
	copies := replace || target.Edit(args[2]) == nil
	if copies {
		target.PutAnew(args[2], c.DB.Value(source).Clone(), c.DB.Deadline(source), keyspace.Generic.Event("copy_to"))
	}
	c.Reply.Flag(copies)
	return nil
}

func scan(c *commands.Context, args [][]byte) error {
	cursor, err := parse.Cursor(args[1])
	if err != nil {
		return err
	}
	o, err := c.ParseScanOptions(args[2:])
	if err != nil {
		return err
	}
	c.ReplyWithScan(func() (next uint64, written int) {
		next = c.DB.Scan(cursor, o.Count, func(entry *keyspace.Entry) {
			if o.Filter.Passes(entry.Key()) && (o.Type == nil || strings.EqualFold(string(o.Type), string(entry.Type()))) {
				c.Reply.Bulk(entry.Key())
				written++
			}
		})
		return next, written
	})
	return nil
}

const (
	policySwitchNote = " Please note that when switching between policies at runtime LRU and LFU data will take some time to adjust."
	errNoIdleTime    = resp.ServerError("ERR An LFU maxmemory policy is selected, idle time not tracked." + policySwitchNote)
	errNoFrequency   = resp.ServerError("ERR An LFU maxmemory policy is not selected, access frequency not tracked." + policySwitchNote)
)

// inspecting makes a handler of a subcommand that describes one key.
func inspecting(describe func(*commands.Context, *keyspace.Entry) error) commands.Handler {
	return func(c *commands.Context, args [][]byte) error {
		if entry := c.DB.Examine(args[2]); entry != nil {
			return describe(c, entry)
		}
		c.Reply.Null()
		return nil
	}
}

func objectEncoding(c *commands.Context, entry *keyspace.Entry) error {
	c.Reply.String(entry.Encoding())
	return nil
}

func objectRefCount(c *commands.Context, _ *keyspace.Entry) error {
	c.Reply.Int(1) // Values are never shared.
	return nil
}

func objectIdleTime(c *commands.Context, entry *keyspace.Entry) error {
	if c.Settings.Eviction.Policy.CountsFrequency() {
		return errNoIdleTime
	}
	c.Reply.Int64(int64(c.Keyspace.Idle(entry) / time.Second))
	return nil
}

func objectFreq(c *commands.Context, entry *keyspace.Entry) error {
	if !c.Settings.Eviction.Policy.CountsFrequency() {
		return errNoFrequency
	}
	c.Reply.Int(int(c.Keyspace.Frequency(entry)))
	return nil
}
