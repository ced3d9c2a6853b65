package test

import (
	"fmt"
	"strings"
	"testing"

	"keyway/internal/testkit"
)

// expectKeptApart has front, on database 0, try every way to the database 1 of back.
func expectKeptApart(t *testing.T, front, back *testkit.Conn) {
	t.Helper()
	back.Expect(ok, "SET", "secret", "1")
	front.Expect(ok, "SET", "own", "1")
	front.ExpectError([]string{"SELECT", "1"}, "out of range")
	for _, line := range []string{"FLUSHALL", "SWAPDB 0 1", "MOVE own 1", "COPY own own DB 1"} {
		front.ExpectError(strings.Fields(line), "one database")
	}
	front.SendRaw("MULTI\r\nSELECT 1\r\nGET secret\r\nEXEC\r\n")
	front.ExpectReplies(ok, "+QUEUED\r\n", "+QUEUED\r\n", "*2\r\n-ERR DB index is out of range\r\n$-1\r\n")
	if info := front.Do("INFO", "keyspace").String(); strings.Contains(info, "db1") || !strings.Contains(info, "db0") {
		t.Errorf("INFO shows %q", info)
	}
	front.Expect(ok, "FLUSHDB")
	back.Expect(bulk("1"), "GET", "secret")
}

func TestPoolsOfOneFileKeepToTheirOwnDatabases(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		server, k, back := start(t), newKeyway(t), testkit.FreeAddress(t)
		const pool = "%s: {listen: %q, redis: true, redis_db: %d, servers: ['%s:1']}\n"
		file := fmt.Sprintf(pool+pool, "front", k.address, 0, server.Addr, "back", back, 1, server.Addr)
		k.launch(k.command("--config", k.write("nutcracker.yml", file)))
		k.AwaitListening(t, back)
		expectKeptApart(t, k.dial(), testkit.Dial(t, back))

		shards := shardsOn(start(t))
		k, backClient := startTwoPools(t, shards, shards+", database: 1")
		expectKeptApart(t, k.dial(), backClient)
	})
}

func TestLabelsShowAPoolOfAnotherProcess(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		shards := shardsOn(start(t))
		front := startKeyway(t, shards)
		selected := front.dial()
		selected.Expect(ok, "SELECT", "1")
		back := startKeyway(t, "name: back, database: 1, "+shards)
		selected.ExpectClosed()
		expectKeptApart(t, front.dial(), back.dial())

		front.restart(shards)
		front.dial().ExpectError([]string{"FLUSHALL"}, "one database")
	})
}

func TestAMoveLeavesANeighboursDatabaseAlone(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		shards, added := shardsOn(start(t)), start(t)
		k, back := startTwoPools(t, shards, shards+", database: 1")
		front := k.dial()
		for i := range 100 {
			front.Expect(ok, "SET", fmt.Sprint(i), "front")
			back.Expect(ok, "SET", fmt.Sprint(i), "back")
		}
		for _, pool := range []string{"front", "back"} {
			k.operate("shard", "add", "added", added.Addr, "--pool", pool)
			for i := range 100 {
				front.Expect(bulk("front"), "GET", fmt.Sprint(i))
				back.Expect(bulk("back"), "GET", fmt.Sprint(i))
			}
			if info := testkit.Dial(t, added.Addr).Do("INFO", "keyspace").String(); strings.Contains(info, "db1") != (pool == "back") {
				t.Errorf("after the move of %s, the new server has %q", pool, info)
			}
		}
		front.Expect(":100\r\n", "DBSIZE")
		back.Expect(":100\r\n", "DBSIZE")
	})
}
