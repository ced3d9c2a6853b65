package hash

import (
	"keyway/backend/internal/dict"
	"keyway/backend/internal/keyspace"
	"keyway/internal/rdb"
)

// Freeze implements [keyspace.Freezer].
func (h *Hash) Freeze() (rdb.Type, keyspace.Frozen) {
	if h.table == nil {
		return 0, nil
	}
	return rdb.TypeHash, h.table.Freeze(func(w *rdb.Writer, pair *dict.Pair) {
		w.String(pair.Key())
		w.String(pair.Value())
	})
}
