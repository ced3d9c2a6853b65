package types

import (
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/types/hash"
	"keyway/backend/internal/types/list"
	"keyway/backend/internal/types/set"
	"keyway/backend/internal/types/zset"
)

// Blank is the store's [keyspace.Blank].
func Blank(form keyspace.Form) keyspace.Collection {
	switch form {
	case keyspace.HashListpack:
		return new(hash.Hash)
	case keyspace.SetIntset, keyspace.SetListpack:
		return new(set.Set)
	case keyspace.SortedSetListpack:
		return new(zset.Set)
	case keyspace.ListListpack:
		return new(list.List)
	default:
		panic("not the form of a collection")
	}
}
