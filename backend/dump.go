package backend

import (
	"math"

	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/types/bloom"
	"keyway/backend/internal/types/hash"
	"keyway/backend/internal/types/list"
	"keyway/backend/internal/types/set"
	"keyway/backend/internal/types/stream"
	"keyway/backend/internal/types/zset"
	"keyway/internal/rdb"
	"keyway/internal/resp"
)

const (
	errKeyExists  = resp.ServerError("BUSYKEY Target key name already exists.")
	errBadSeal    = resp.ServerError("ERR DUMP payload version or checksum are wrong")
	errBadPayload = resp.ServerError("ERR Bad data format")
)

func dumpCommands() family {
	return family{"dump": dump, "restore": restore, "restore-asking": restore, "migrate": migrate}
}

func dump(c *client, args [][]byte) error {
	if entry := c.db.Read(args[1]); entry != nil {
		c.reply.Bulk(rdb.Seal(entry.Value().Dump))
	} else {
		c.reply.Null()
	}
	return nil
}

// restoreValue reads what a value's Dump, or Redis, has written. The result
// shares no memory with the reader, and means nothing if the reader has failed.
func (s *Server) restoreValue(r *rdb.Reader, valueType rdb.Type) keyspace.Value {
	switch valueType {
	case rdb.TypeString:
		return (&keyspace.Buffer{Bytes: r.String()}).Clone()
	case rdb.TypeList, rdb.TypeListZiplist, rdb.TypeListZiplists, rdb.TypeListListpacks:
		return list.Restore(r, valueType, s.listLimit())
	case rdb.TypeSet, rdb.TypeSetIntset, rdb.TypeSetListpack:
		return set.Restore(r, valueType, s.setLimits())
	case rdb.TypeHash, rdb.TypeHashZiplist, rdb.TypeHashListpack, rdb.TypeHashExpiring, rdb.TypeHashExpiringListpack, rdb.TypeHashExpiringValkey:
		return hash.Restore(r, valueType, s.settings.Hash)
	case rdb.TypeSortedSet, rdb.TypeSortedSetText, rdb.TypeSortedSetZiplist, rdb.TypeSortedSetListpack:
		return zset.Restore(r, valueType, s.settings.Sorted)
	case rdb.TypeStream, rdb.TypeStream2, rdb.TypeStream3:
		return stream.Restore(r, valueType)
	case rdb.TypeStream4, rdb.TypeStream5:
		var older rdb.Writer
		valueType = r.Transcode(&older, valueType, rdb.VersionRedis72)
		transcoded := rdb.NewReader(older.Bytes)
		value := stream.Restore(transcoded, valueType)
		if transcoded.Err() != nil {
			r.Fail()
		}
		return value
	case rdb.TypeModule:
		return bloom.Restore(r)
	default:
		r.Fail()
		return nil
	}
}

func (s *Server) restorePayload(payload []byte) (keyspace.Value, error) {
	r, err := rdb.Unseal(payload)
	if err != nil {
		return nil, errBadSeal
	}
	value := s.restoreValue(r, rdb.Type(r.Byte()))
	if r.Err() != nil || value.Empty() {
		return nil, errBadPayload
	}
	return value, nil
}

// restoreOptions has -1 for a number that was not given.
type restoreOptions struct {
	replace                bool
	format                 timeFormat
	idleSeconds, frequency int64
}

func parseRestoreOptions(args [][]byte) (r restoreOptions, err error) {
	r = restoreOptions{format: inMillis, idleSeconds: -1, frequency: -1}
	for o := (options{args}); o.more() && err == nil; {
		switch {
		case o.flag("replace"):
			r.replace = true
		case o.flag("absttl"):
			r.format = atMillis
		case r.frequency < 0 && o.with("idletime", 1):
			if r.idleSeconds, err = parseInt(o.next()); r.idleSeconds < 0 {
				err = resp.ServerError("ERR Invalid IDLETIME value, must be >= 0")
			}
		case r.idleSeconds < 0 && o.with("freq", 1):
			if r.frequency, err = parseInt(o.next()); r.frequency < 0 || r.frequency > math.MaxUint8 {
				err = resp.ServerError("ERR Invalid FREQ value, must be >= 0 and <= 255")
			}
		default:
			err = errSyntax
		}
	}
	return r, err
}

func restore(c *client, args [][]byte) error {
	o, err := parseRestoreOptions(args[4:])
	if err != nil {
		return err
	}
	key, old := args[1], c.db.Edit(args[1])
	if old != nil && !o.replace {
		return errKeyExists
	}
	ttl, err := parseInt(args[2])
	if err != nil {
		return err
	}
	if ttl < 0 {
		return resp.ServerError("ERR Invalid TTL value, must be >= 0")
	}
	value, err := c.server.restorePayload(args[3])
	if err != nil {
		return err
	}
	deadline := keyspace.NoDeadline
	if ttl > 0 {
		if deadline, err = o.format.deadline(c, ttl); err != nil {
			return err
		}
	}
	c.reply.OK()
	if ttl > 0 && c.hasPassed(deadline) {
		if old != nil {
			c.db.Delete(old, keyspace.Generic.Event("del"))
			c.propagateAs("DEL", key)
		}
		return nil
	}
	entry := c.db.PutAnew(key, value, deadline, keyspace.Generic.Event("restore"))
	c.propagateAs("RESTORE", key, decimal(deadline), args[3], []byte("REPLACE"), []byte("ABSTTL"))
	if o.idleSeconds >= 0 {
		c.server.keyspace.SetIdle(entry, o.idleSeconds)
	}
	if o.frequency >= 0 {
		c.server.keyspace.SetFrequency(entry, uint8(o.frequency))
	}
	return nil
}
