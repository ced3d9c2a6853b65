package keyspace_test

import (
	"bytes"
	"testing"

	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/types"
)

func putLong(db *keyspace.DB, key string, filler byte) []byte {
	db.PutString([]byte(key), db.Edit([]byte(key)), bytes.Repeat([]byte{filler}, 100_000), keyspace.NoDeadline)
	stored, _ := db.Edit([]byte(key)).Bytes()
	return stored
}

func TestALongStringsMemoryIsReusedOnlyWhenNothingReadsIt(t *testing.T) {
	t.Parallel()
	key := []byte("first")
	for name, test := range map[string]struct {
		release  func(*keyspace.DB)
		isReused bool
	}{
		"deleted":     {func(db *keyspace.DB) { db.Delete(db.Edit(key)) }, true},
		"overwritten": {func(db *keyspace.DB) { putLong(db, "first", 'b') }, true},
		"renamed":     {func(db *keyspace.DB) { db.Move(db.Edit(key), db, []byte("moved"), keyspace.Event{}, keyspace.Event{}) }, false},
		"being saved": {func(db *keyspace.DB) {
			db.Value(db.Edit(key)).(*keyspace.Buffer).Freeze()
			db.Delete(db.Edit(key))
		}, false},
	} {
		db := keyspace.New(1, deafObserver{}, types.Blank).DB(0)
		first := putLong(db, "first", 'a')
		test.release(db)
		if second := putLong(db, "second", 'c'); (&first[0] == &second[0]) != test.isReused || bytes.Count(second, []byte("c")) != len(first) {
			t.Errorf("%s: the new value is wrong, or its reuse of the old memory is not %v", name, test.isReused)
		}
	}
}
