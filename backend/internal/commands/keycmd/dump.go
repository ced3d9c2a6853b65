package keycmd

import (
	"math"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/types"
	"keyway/internal/redis/command"
	"keyway/internal/redis/rdb"
	"keyway/internal/redis/resp"
)

const (
	errKeyExists  = resp.ServerError("BUSYKEY Target key name already exists.")
	errBadPayload = resp.ServerError("ERR Bad data format")
)

func dump(c *commands.Context, args [][]byte) error {
	if entry := c.DB.Read(args[1]); entry != nil {
		c.Reply.Bulk(rdb.Seal(c.DB.Value(entry).Dump))
	} else {
		c.Reply.Null()
	}
	return nil
}

func restorePayload(c *commands.Context, payload []byte) (keyspace.Value, error) {
	r, err := rdb.Unseal(payload)
	if err != nil {
		return nil, commands.ErrBadChecksum
	}
	value := types.Restore(r, rdb.Type(r.Byte()), c.Settings)
	if r.Err() != nil || value.Empty() {
		return nil, errBadPayload
	}
	return value, nil
}

// restoreOptions has -1 for a number that was not given.
type restoreOptions struct {
	replace                bool
	format                 commands.TimeFormat
	idleSeconds, frequency int64
}

func parseRestoreOptions(args [][]byte) (r restoreOptions, err error) {
	r = restoreOptions{format: commands.InMillis, idleSeconds: -1, frequency: -1}
	for o := parse.Options(args); o.More() && err == nil; {
		switch {
		case o.Flag("replace"):
			r.replace = true
		case o.Flag("absttl"):
			r.format = commands.AtMillis
		case r.frequency < 0 && o.With("idletime", 1):
			if r.idleSeconds, err = parse.Int(o.Next()); r.idleSeconds < 0 {
				err = resp.ServerError("ERR Invalid IDLETIME value, must be >= 0")
			}
		case r.idleSeconds < 0 && o.With("freq", 1):
			if r.frequency, err = parse.Int(o.Next()); r.frequency < 0 || r.frequency > math.MaxUint8 {
				err = resp.ServerError("ERR Invalid FREQ value, must be >= 0 and <= 255")
			}
		default:
			err = command.ErrSyntax
		}
	}
	return r, err
}

func restore(c *commands.Context, args [][]byte) error {
	o, err := parseRestoreOptions(args[4:])
	if err != nil {
		return err
	}
	key, old := args[1], c.DB.Edit(args[1])
	if old != nil && !o.replace {
		return errKeyExists
	}
	ttl, err := parse.Int(args[2])
	if err != nil {
		return err
	}
	if ttl < 0 {
		return resp.ServerError("ERR Invalid TTL value, must be >= 0")
	}
	value, err := restorePayload(c, args[3])
	if err != nil {
		return err
	}
	deadline := keyspace.NoDeadline
	if ttl > 0 {
		if deadline, err = o.format.Deadline(c, ttl); err != nil {
			return err
		}
	}
	c.Reply.OK()
	if ttl > 0 && c.HasPassed(deadline) {
		if old != nil {
			c.DB.Delete(old, keyspace.Generic.Event("del"))
			c.PropagateAs("DEL", key)
		}
		return nil
	}
	entry := c.DB.PutAnew(key, value, deadline, keyspace.Generic.Event("restore"))
	c.PropagateAs("RESTORE", key, commands.Decimal(deadline), args[3], []byte("REPLACE"), []byte("ABSTTL"))
	if o.idleSeconds >= 0 {
		c.Keyspace.SetIdle(entry, o.idleSeconds)
	}
	if o.frequency >= 0 {
		c.Keyspace.SetFrequency(entry, uint8(o.frequency))
	}
	return nil
}
