package rdb_test

import (
	"bytes"
	"math"
	"strconv"
	"testing"

	"keyway/internal/redis/rdb"
	"keyway/internal/testkit"
)

func TestAStringsPayloadIsRedisToTheByte(t *testing.T) {
	redis := testkit.Dial(t, testkit.StartRedis(t, "--rdbcompression", "no").Addr)
	values := []string{"", "007", "-0"}
	for bits := range 36 {
		values = append(values, strconv.Itoa(1<<bits), strconv.Itoa(-1<<bits), string(make([]byte, 1<<(bits/2)-bits%2)))
	}
	for _, value := range values {
		redis.Do("SET", "k", value)
		payload := rdb.Seal(func(w *rdb.Writer) rdb.Type {
			w.String([]byte(value))
			return rdb.TypeString
		})
		if want := redis.Do("DUMP", "k").Text; !bytes.Equal(payload, want) {
			t.Errorf("%.20q is sealed as %.40q, want %.40q", value, payload, want)
		}
	}
}

func TestLengthsOfEveryWidthReadBack(t *testing.T) {
	for _, length := range []uint64{0, 63, 64, 1<<14 - 1, 1 << 14, math.MaxUint32, math.MaxUint32 + 1, math.MaxUint64} {
		var w rdb.Writer
		w.Length(length)
		if r := rdb.NewReader(w.Bytes); r.Length() != length || r.Err() != nil {
			t.Errorf("%d did not read back from %q", length, w.Bytes)
		}
		if r := rdb.NewReader(w.Bytes[:len(w.Bytes)-1]); r.Length() == length && r.Err() == nil {
			t.Errorf("%d read back without its last byte", length)
		}
	}
}

func FuzzAValueYieldsNoMoreThanItsBytesCanHold(f *testing.F) {
	f.Add([]byte("\x01\x02\x01a\xc0\x07"))
	f.Add([]byte("\x01\x01\xc3\x05\x1e\x00a\xe0\x14\x00"))
	f.Add([]byte("\x0b\x0a\x02\x00\x00\x00\x01\x00\x00\x00\x07\x00"))
	f.Add([]byte("\x0a\x0e\x0e\x00\x00\x00\x0a\x00\x00\x00\x01\x00\x00\x01a\xff"))
	f.Add([]byte("\x12\x01\x02\x09\x09\x00\x00\x00\x01\x00\x07\x01\xff"))
	f.Fuzz(func(t *testing.T, value []byte) {
		const maxExpansion = 88 * 4 // LZF's best ratio, and an integer's digits for each byte
		r, yielded := rdb.NewReader(value), 0
		r.Elements(rdb.Type(r.Byte()), func(element []byte) { yielded += len(element) + 1 })
		if yielded > maxExpansion*len(value) {
			t.Errorf("%d bytes yielded %d", len(value), yielded)
		}
	})
}
