package hashcmd_test

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	"keyway/internal/testkit/storetest"
)

func TestFieldExpiryAnswersAndAnnouncesAsRedis8Does(t *testing.T) {
	t.Parallel()
	for seed, protocol := range []string{"2", "3"} {
		servers := []*testkit.Conn{testkit.Dial(t, testkit.StartRedis8(t).Addr), testkit.Dial(t, storetest.Start(t))}
		for _, c := range servers {
			c.Do("HELLO", protocol)
			c.Do("SET", "text", "v")
			if protocol == "3" {
				c.Do("CONFIG", "SET", "notify-keyspace-events", "Khgn")
				c.Do("PSUBSCRIBE", "*")
			}
		}
		random, failures := rand.New(rand.NewPCG(uint64(seed), 0)), 0
		changes := [2]int{1, 1} // the SET
		for step := 0; step < 6000 && failures < 10; step++ {
			args := storetest.FieldCommand(random)
			var replies [2]string
			for _, c := range servers {
				c.SendRaw(storetest.Encode(strings.Join(args, " "), "ECHO marker", "INFO persistence"))
			}
			for i, c := range servers {
				for reply := c.Receive(); reply.String() != "marker"; reply = c.Receive() {
					replies[i] += string(reply.Raw)
				}
				total, _ := strconv.Atoi(resp.InfoFields(c.Receive().String())["rdb_changes_since_last_save"])
				replies[i] += fmt.Sprint(total-changes[i], " changes")
				changes[i] = total
			}
			if replies[0] != replies[1] {
				failures++
				t.Errorf("%s:\n got %q\nwant %q", args, replies[1], replies[0])
			}
		}
	}
}

func TestFieldDeadlinesSurviveDumpAndRestoreBetweenServers(t *testing.T) {
	t.Parallel()
	store, redis := testkit.Dial(t, storetest.Start(t)), testkit.Dial(t, testkit.StartRedis8(t).Addr)
	for _, way := range [][2]*testkit.Conn{{store, redis}, {redis, store}, {testkit.Dial(t, testkit.StartValkey(t).Addr), store}} {
		from, to := way[0], way[1]
		for encoding, value := range map[string]string{"listpackex": "v", "hashtable": strings.Repeat("v", 100)} {
			from.Do("HSET", encoding, "lasting", value, "soon", "1", "2", "late")
			from.Do("HPEXPIREAT", encoding, "4000000000000", "FIELDS", "1", "soon")
			from.Do("HPEXPIREAT", encoding, "4000000099999", "FIELDS", "1", "2")
			to.Expect("+OK\r\n", "RESTORE", encoding, "0", from.Do("DUMP", encoding).String(), "REPLACE")
			to.Expect("*3\r\n:-1\r\n:4000000000000\r\n:4000000099999\r\n", "HPEXPIRETIME", encoding, "FIELDS", "3", "lasting", "soon", "2")
			if got := to.Do("OBJECT", "ENCODING", encoding).String(); got != encoding || to.Do("HGET", encoding, "lasting").String() != value {
				t.Errorf("a %s arrived as a %s, or with another value", encoding, got)
			}
		}
	}
}

func TestAStreamFromRedis8IsRestored(t *testing.T) {
	t.Parallel()
	store, redis := testkit.Dial(t, storetest.Start(t)), testkit.Dial(t, testkit.StartRedis8(t).Addr)
	for _, line := range []string{"XADD s 1-1 f v", "XGROUP CREATE s g 0", "XREADGROUP GROUP g c STREAMS s >"} {
		redis.Do(strings.Fields(line)...)
	}
	store.Expect("+OK\r\n", "RESTORE", "s", "0", redis.Do("DUMP", "s").String())
	store.Expect(string(redis.Do("XPENDING", "s", "g").Raw), "XPENDING", "s", "g")
}

func TestFieldsThatNobodyReadsExpireWhereverTheirHashHasGone(t *testing.T) {
	t.Parallel()
	const fields = 3000
	c := testkit.Dial(t, storetest.Start(t))
	before := storetest.InfoNumber(t, c, "used_memory")
	c.Do("MULTI") // Time stands still until the end.
	storetest.Pipeline(t, c, fields, func(number string) []string { return []string{"HSETEX", "h", "PX", "1", "FIELDS", "1", number, "v"} })
	for _, line := range []string{
		"COPY h copied", "COPY h replaced", "SET replaced text", "COPY h deleted", "DEL deleted", "RENAME h renamed", "MOVE renamed 1", "SWAPDB 1 2",
		"HSETEX kept EX 1000 FIELDS 1 f v", "HPEXPIRE kept 1 FIELDS 1 f", "HPERSIST kept FIELDS 1 f", "EXEC",
	} {
		c.Do(strings.Fields(line)...)
	}
	storetest.AwaitInfo(t, c, "expired_subkeys", 2*fields)
	c.Expect(":2\r\n", "DEL", "replaced", "kept")
	if after := storetest.InfoNumber(t, c, "used_memory"); after > before+1024 || storetest.InfoField(c, "db0")+storetest.InfoField(c, "db2") != "" {
		t.Errorf("keys are left, or used_memory went from %d to %d", before, after)
	}
}

func TestDueFieldsAreGoneForEveryCommandBeforeTheyAreDeleted(t *testing.T) {
	t.Parallel()
	const due = 20 * 128 // more than these commands delete between them
	c := testkit.Dial(t, storetest.Start(t))
	args := []string{"HSETEX", "h", "PX", "1", "FIELDS", strconv.Itoa(due)}
	for i := range due {
		args = append(args, fmt.Sprintf("f%04d", i), "7")
	}
	last := func(back int) string { return fmt.Sprintf("f%04d", due-back) }
	// The busy script lets time pass while the store's upkeep has no turn.
	const pause = "for i = 1, 5e6 do end"
	c.Do("HSET", "h", "alive", "v")
	c.Do("RPUSH", "list", "h")
	var batch strings.Builder
	for _, command := range [][]string{
		args, {"EVAL", pause, "0"}, {"HLEN", "h"}, {"HGETALL", "h"}, {"HGET", "h", last(1)}, {"HRANDFIELD", "h", "-2"},
		{"HSCAN", "h", "0", "COUNT", "100000"}, {"SORT", "list", "BY", "nosort", "GET", "*->" + last(1)}, {"HTTL", "h", "FIELDS", "1", last(1)},
		{"HINCRBY", "h", last(1), "1"}, {"HSETNX", "h", last(2), "v"}, {"HDEL", "h", last(3)}, {"HPERSIST", "h", "FIELDS", "1", last(4)},
	} {
		batch.Write(resp.AppendCommand(nil, command...))
	}
	c.SendRaw(batch.String())
	const alive = "$5\r\nalive\r\n"
	c.ExpectReplies(":1\r\n", "$-1\r\n", ":1\r\n", "*2\r\n"+alive+"$1\r\nv\r\n", "$-1\r\n", "*2\r\n"+alive+alive,
		"*2\r\n$1\r\n0\r\n*2\r\n"+alive+"$1\r\nv\r\n", "*1\r\n$-1\r\n", "*1\r\n:-2\r\n", ":1\r\n", ":1\r\n", ":0\r\n", "*1\r\n:-2\r\n")
	c.Do("HEXPIRE", "h", "1000", "FIELDS", "1", "alive")
	if ttl := c.Do("HTTL", "h", "FIELDS", "1", "alive").Elements[0].Int; ttl < 900 || ttl > 1000 {
		t.Errorf("HTTL is %d just after HEXPIRE 1000", ttl)
	}
}
