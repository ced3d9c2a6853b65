package rdb_test

import (
	"bytes"
	"cmp"
	"testing"

	"keyway/internal/redis/listpack"
	"keyway/internal/redis/rdb"
	"keyway/internal/testkit"
)

// takeApart returns a stream's outline, and how many entries and pending entries that lacks.
func takeApart(value []byte, valueType rdb.Type) (stream *rdb.StreamParts, entries, deliveries int64, err error) {
	if stream, err = rdb.SplitStream(bytes.NewReader(value), valueType, 0); err != nil {
		return nil, 0, 0, err
	}
	err = cmp.Or(
		stream.Entries(func(rdb.StreamID, []listpack.Entry) error { entries++; return nil }),
		stream.Deliveries(func(rdb.Delivery) error { deliveries++; return nil }))
	return stream, entries, deliveries, err
}

func eachStream(t *testing.T, visit func(value []byte, valueType rdb.Type)) {
	streams := 0
	for name, file := range fixtures() {
		err := records(bytes.NewReader(file), func(f *rdb.File, record *rdb.Record) {
			if record.Kind == rdb.KindKey && record.Type.Family() == rdb.FamilyStream {
				value, _ := f.Value(len(file))
				visit(value, record.Type)
				streams++
			}
		})
		if err != nil || streams == 0 {
			t.Fatalf("%s: %v after %d streams", name, err, streams)
		}
	}
}

func TestTheStreamsOfEveryVersionComeApartIntoWhatTheyHold(t *testing.T) {
	t.Parallel()
	server := testkit.Dial(t, testkit.StartRedis8(t).Addr)
	restore := func(key string, valueType rdb.Type, value []byte) (length, groups, pending int64) {
		server.Expect("+OK\r\n", "RESTORE", key, "0", string(must(rdb.Payload(valueType, value, rdb.VersionRedis88))), "REPLACE")
		for _, group := range server.Do("XINFO", "GROUPS", key).Elements {
			count, _ := group.Field("pending")
			groups, pending = groups+1, pending+count.Int
		}
		return server.Do("XLEN", key).Int, groups, pending
	}
	eachStream(t, func(value []byte, valueType rdb.Type) {
		stream, entries, deliveries, err := takeApart(value, valueType)
		if err != nil {
			t.Fatal(err)
		}
		length, groups, pending := restore("whole", valueType, value)
		if _, outlined, _ := restore("outline", stream.OutlineType, stream.Outline); entries != length || outlined != groups || deliveries != pending {
			t.Errorf("%v: %d entries, %d groups and %d pending, want %d, %d and %d", valueType, entries, outlined, deliveries, length, groups, pending)
		}
	})
}

func TestADamagedStreamIsRefusedOrReadButNeverCrashes(t *testing.T) {
	t.Parallel()
	eachStream(t, func(value []byte, valueType rdb.Type) {
		for at := 0; at < len(value); at += 1 + len(value)/100 {
			if _, _, _, err := takeApart(value[:at], valueType); err == nil {
				t.Fatalf("%v was accepted with %d of its %d bytes", valueType, at, len(value))
			}
			damaged := bytes.Clone(value)
			damaged[at] ^= 0x55
			_, _, _, _ = takeApart(damaged, valueType)
		}
	})
}
