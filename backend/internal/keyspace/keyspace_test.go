package keyspace_test

import (
	"bytes"
	"math/rand/v2"
	"strconv"
	"testing"

	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/types"
)

type deafObserver struct{}

func (deafObserver) KeyEvent(*keyspace.DB, []byte, keyspace.Event) {}
func (deafObserver) Replaced(_, _ *keyspace.DB)                    {}

type modelEntry struct {
	value    []byte
	deadline keyspace.Deadline
}

// Values of a few sizes make entries change places, forms and owners.
func TestValuesAndDeadlinesFollowAModelAsTimePasses(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	space := keyspace.New(1, deafObserver{}, types.Blank)
	db, model := space.DB(0), map[string]modelEntry{}
	var event keyspace.Event
	anyKey := func() string { return strconv.Itoa(random.IntN(3000)) }
	anyDeadline := func() keyspace.Deadline {
		return keyspace.Deadline(random.Int64N(2) * (space.NowMillis + random.Int64N(30)))
	}

	for space.NowMillis = 1; space.NowMillis < 200; space.NowMillis++ {
		for key, entry := range model {
			if entry.deadline != keyspace.NoDeadline && int64(entry.deadline) < space.NowMillis {
				delete(model, key)
			}
		}
		if space.NowMillis%2 == 0 { // In between, only lookups find expired keys.
			if space.ExpireDue(db.Len()); db.Len() != len(model) {
				t.Fatalf("%d keys are left at %d, want %d", db.Len(), space.NowMillis, len(model))
			}
		}
		for range 500 {
			key := anyKey()
			entry := db.Edit([]byte(key))
			want, exists := model[key]
			if exists != (entry != nil) {
				t.Fatalf("key %s: exists = %v, want %v", key, entry != nil, exists)
			}
			if exists {
				if got, _ := entry.Bytes(); !bytes.Equal(got, want.value) || db.Deadline(entry) != want.deadline {
					t.Fatalf("key %s is %.20q until %d, want %.20q until %d", key, got, db.Deadline(entry), want.value, want.deadline)
				}
			}
			switch choice := random.IntN(6); {
			case !exists || choice == 0:
				size := []int{0, 1, 3, 30, 31, 3000, 40_000}[random.IntN(7)]
				model[key] = modelEntry{bytes.Repeat([]byte{byte(random.Uint32())}, size), anyDeadline()}
				db.PutString([]byte(key), entry, model[key].value, model[key].deadline)
			case choice == 1:
				db.Delete(entry)
				delete(model, key)
			case choice == 2:
				model[key] = modelEntry{want.value, anyDeadline()}
				db.SetDeadline(entry, model[key].deadline, event)
			case choice == 3:
				draft, _ := keyspace.Open[keyspace.Buffer](db, []byte(key))
				draft.Value.Extend(len(want.value) + 1)
				draft.Commit(event)
				model[key] = modelEntry{append(want.value, 0), want.deadline}
			case choice == 4:
				target := anyKey()
				db.Move(entry, db, []byte(target), event, event)
				delete(model, key)
				model[target] = want
			}
		}
	}
}
