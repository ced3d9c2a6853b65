package backend

import (
	"bytes"

	"keyway/backend/internal/keyspace"
	"keyway/internal/resp"
)

const errSameObject = resp.ServerError("ERR source and destination objects are the same")

func keyCommands() family {
	return family{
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
	}
}

func del(c *client, args [][]byte) error {
	deleted := 0
	for _, key := range args[1:] {
		if entry := c.db.Edit(key); entry != nil {
			c.db.Delete(entry, keyspace.Generic.Event("del"))
			deleted++
		}
	}
	c.reply.Int(deleted)
	return nil
}

func exists(c *client, args [][]byte) error {
	c.reply.Int(countFound(args[1:], c.db.Inspect))
	return nil
}

func touch(c *client, args [][]byte) error {
	c.server.keyspace.NoTouch = false
	c.reply.Int(countFound(args[1:], c.db.Read))
	c.server.keyspace.NoTouch = c.origin().noTouch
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

func typeOf(c *client, args [][]byte) error {
	if entry := c.db.Inspect(args[1]); entry != nil {
		c.reply.Status(string(entry.Type()))
	} else {
		c.reply.Status("none")
	}
	return nil
}

func keys(c *client, args [][]byte) error {
	filter := newNameFilter(args[1])
	mark, count := c.reply.Mark(), 0
	for entry := range c.db.All() {
		if filter.passes(entry.Key()) {
			c.reply.Bulk(entry.Key())
			count++
		}
	}
	c.reply.ArrayAt(mark, count)
	return nil
}

func randomKey(c *client, _ [][]byte) error {
	if entry := c.db.Random(); entry != nil {
		c.reply.Bulk(entry.Key())
	} else {
		c.reply.Null()
	}
	return nil
}

func rename(c *client, args [][]byte) error {
	source := c.db.Edit(args[1])
	if source == nil {
		return errNoSuchKey
	}
	if !bytes.Equal(args[1], args[2]) {
		c.db.Move(source, c.db, args[2], keyspace.Generic.Event("rename_from"), keyspace.Generic.Event("rename_to"))
	}
	c.reply.OK()
	return nil
}

func renameNX(c *client, args [][]byte) error {
	source := c.db.Edit(args[1])
	if source == nil {
		return errNoSuchKey
	}
	isFree := c.db.Edit(args[2]) == nil
	if isFree {
		c.db.Move(source, c.db, args[2], keyspace.Generic.Event("rename_from"), keyspace.Generic.Event("rename_to"))
	}
	c.reply.Flag(isFree)
	return nil
}

func move(c *client, args [][]byte) error {
	target, err := c.server.parseDB(args[2])
	if err != nil {
		return err
	}
	if target == c.db {
		return errSameObject
	}
	source := c.db.Edit(args[1])
	moves := source != nil && target.Edit(args[1]) == nil
	if moves {
		c.db.Move(source, target, args[1], keyspace.Generic.Event("move_from"), keyspace.Generic.Event("move_to"))
	}
	c.reply.Flag(moves)
	return nil
}

func copyKey(c *client, args [][]byte) error {
	target, replace := c.db, false
	for o := (options{args[3:]}); o.more(); {
		switch {
		case o.flag("replace"):
			replace = true
		case o.with("db", 1):
			var err error
			if target, err = c.server.parseDB(o.next()); err != nil {
				return err
			}
		default:
			return errSyntax
		}
	}
	if target == c.db && bytes.Equal(args[1], args[2]) {
		return errSameObject
	}
	source := c.db.Read(args[1])
	if source == nil {
		c.reply.Int(0)
		return nil
	}
	copies := replace || target.Edit(args[2]) == nil
	if copies {
		target.PutAnew(args[2], source.Value().Clone(), c.db.Deadline(source), keyspace.Generic.Event("copy_to"))
	}
	c.reply.Flag(copies)
	return nil
}
