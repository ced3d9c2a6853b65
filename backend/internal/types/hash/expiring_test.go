package hash_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"testing"

	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/settings"
	"keyway/backend/internal/types/hash"
	"keyway/internal/redis/rdb"
)

func decode(t *testing.T, valueType rdb.Type, value []byte) map[string]string {
	r, fields := rdb.NewReader(value), map[string]string{}
	r.Fields(valueType, func(field, value []byte, deadlineMillis int64) {
		fields[string(field)] += fmt.Sprintf("%s until %d", value, deadlineMillis)
	})
	if r.Err() != nil || len(r.Unread()) > 0 {
		t.Fatalf("%d bytes are left over: %v", len(r.Unread()), r.Err())
	}
	return fields
}

func TestAFrozenHashKeepsTheDeadlinesThatItHad(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	f, _ := hash.Of(nil, 0, settings.Packing{})
	change := func(times int) {
		for range times {
			field, deadline := []byte(strconv.Itoa(random.IntN(2000))), keyspace.Deadline(random.IntN(3)*random.IntN(1000))
			switch _, found := f.Get(field); {
			case !found || random.IntN(3) == 0:
				f.Set(field, []byte(strconv.Itoa(random.Int())), deadline)
			case random.IntN(2) == 0:
				f.SetDeadline(field, deadline)
			default:
				f.Delete(field)
			}
		}
	}
	for range 5 {
		change(3000)
		var whole, sliced rdb.Writer
		wantedType := f.Value().Dump(&whole)
		valueType, frozen := f.Value().(keyspace.Freezer).Freeze()
		for change(200); frozen(&sliced); {
			change(200)
		}
		if !maps.Equal(decode(t, valueType, sliced.Bytes), decode(t, wantedType, whole.Bytes)) {
			t.Fatal("the slices differ from the hash as it was frozen")
		}
	}
}
