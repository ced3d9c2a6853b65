package hyperloglog_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"keyway/internal/redis/hyperloglog"
	"keyway/internal/testkit"
)

const maxSparseBytes = 3000 // Redis's default

func TestASketchHasRedissBytesAndCountAsItGrows(t *testing.T) {
	redis := testkit.Dial(t, testkit.StartRedis(t).Addr)
	sketch, added := hyperloglog.New(), 0
	for batch := 1; added < 200_000; batch += batch/4 + 1 {
		command := []string{"PFADD", "h"}
		for range batch {
			added++
			element := fmt.Sprintf("%0*d", added%20, added)
			command = append(command, element)
			if _, err := sketch.Add([]byte(element), maxSparseBytes); err != nil {
				t.Fatal(err)
			}
		}
		redis.Do(command...)
		count, err := sketch.Recount()
		if want := redis.Do("PFCOUNT", "h").Int; count != want || err != nil {
			t.Fatalf("%d elements count as %d, %v; Redis says %d", added, count, err, want)
		}
		if redis.Do("GET", "h").String() != string(sketch) {
			t.Fatalf("the bytes differ from Redis's after %d elements", added)
		}
	}
}

func TestAUnionCountsAsRedisDoesOverSeveralKeys(t *testing.T) {
	redis := testkit.Dial(t, testkit.StartRedis(t).Addr)
	var union hyperloglog.Union
	count := []string{"PFCOUNT", "missing"}
	for _, size := range []int{0, 10, 900, 20_000, 50} {
		key := fmt.Sprint("h", size)
		command := []string{"PFADD", key}
		for i := range size {
			command = append(command, fmt.Sprint(size/2+i))
		}
		redis.Do(command...)
		if err := union.Merge([]byte(redis.Do("GET", key).String())); err != nil {
			t.Fatal(err)
		}
		count = append(count, key)
		redis.Expect(fmt.Sprintf(":%d\r\n", union.Count()), count...)
	}
}

func TestAUnionJudgesForgedStringsAsRedisDoes(t *testing.T) {
	redis := testkit.Dial(t, testkit.StartRedis(t).Addr)
	unused := strings.Repeat("\x00", 11)
	dense, sparse := "HYLL\x00"+unused, "HYLL\x01"+unused
	for _, stored := range []string{
		"", "HYLL", "HYLL\x02" + unused, dense, sparse,
		sparse + "\x7f", sparse + "\x7f\xfe", sparse + "\x7f\xff\x80", sparse + "\x7f\xfe\x83", sparse + "\x7f\xfb\xff",
		dense + strings.Repeat("\xff", 12288), dense + strings.Repeat("\xf3\x1c\x07", 4096),
	} {
		var union hyperloglog.Union
		err := union.Merge([]byte(stored))
		want := fmt.Sprintf(":%d\r\n", union.Count())
		if err != nil {
			want = "-" + err.Error() + "\r\n"
		}
		redis.Do("SET", "h", stored)
		redis.Expect(want, "PFCOUNT", "h", "missing")
	}
}

func FuzzAddingToASparseSketchKeepsItSoundOrCorrupt(f *testing.F) {
	f.Add([]byte("\x7f\xff"), []byte("a"))
	f.Add([]byte("\x7f"), []byte("b"))
	f.Add([]byte("\x80\x80\x7f\xfd"), []byte("c"))
	f.Fuzz(func(t *testing.T, runs, element []byte) {
		sketch := slices.Concat(hyperloglog.New()[:16], runs)
		_, before := sketch.Recount()
		_, failure := sketch.Add(element, 24)
		if _, after := sketch.Recount(); !errors.Is(after, before) || before == nil && failure != nil {
			t.Fatalf("before: %v; Add: %v; after: %v", before, failure, after)
		}
	})
}
