// Package types makes a value of any type: an empty one, or one from a snapshot or a DUMP payload.
//
// Each package below it is one data type: a struct that implements [keyspace.Value], whose
// zero value is empty and which needs no freeing. A new type also needs a case in [Restore].
package types

import (
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/settings"
	"keyway/backend/internal/types/bloom"
	"keyway/backend/internal/types/hash"
	"keyway/backend/internal/types/list"
	"keyway/backend/internal/types/set"
	"keyway/backend/internal/types/stream"
	"keyway/backend/internal/types/zset"
	"keyway/internal/redis/rdb"
)

// Restore reads what a value's Dump, or Redis, has written. The result
// shares no memory with the reader, and means nothing if the reader has failed.
func Restore(r *rdb.Reader, valueType rdb.Type, limits *settings.Settings) keyspace.Value {
	switch valueType {
	case rdb.TypeString:
		return (&keyspace.Buffer{Bytes: r.String()}).Clone()
	case rdb.TypeList, rdb.TypeListZiplist, rdb.TypeListZiplists, rdb.TypeListListpacks:
		return list.Restore(r, valueType, limits.ListLimit())
	case rdb.TypeSet, rdb.TypeSetIntset, rdb.TypeSetListpack:
		return set.Restore(r, valueType, set.LimitsOf(limits))
	case rdb.TypeHash, rdb.TypeHashZiplist, rdb.TypeHashListpack, rdb.TypeHashExpiring, rdb.TypeHashExpiringListpack, rdb.TypeHashExpiringValkey:
		return hash.Restore(r, valueType, limits.Hash)
	case rdb.TypeSortedSet, rdb.TypeSortedSetText, rdb.TypeSortedSetZiplist, rdb.TypeSortedSetListpack:
		return zset.Restore(r, valueType, limits.Sorted)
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
