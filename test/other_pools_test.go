package test

import (
	"fmt"
	"path/filepath"
	"testing"

	"keyway/internal/testkit"
)

// startTwoPools serves front at the proxy's address, and returns a connection to back.
func startTwoPools(t *testing.T, front, back string) (*keyway, *testkit.Conn) {
	k, backAddress := newKeyway(t), testkit.FreeAddress(t)
	config := fmt.Sprintf("pools:\n  - {name: front, listen: %q, %s}\n  - {name: back, listen: %q, %s}\n", k.address, front, backAddress, back)
	k.launch(k.command("--admin", k.adminAddr, "--config", k.write("keyway.yaml", config)))
	k.AwaitListening(t, backAddress)
	return k, testkit.Dial(t, backAddress)
}

func TestABackupKeepsTheKeysThatARouteHides(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		shard := start(t)
		k, _ := startTwoPools(t, shardsOn(shard)+`, routes: [{prefix: "s:", pool: back}]`, shardsOn(start(t)))
		direct := testkit.Dial(t, shard.Addr)
		direct.Expect(ok, "MSET", "s:hidden", "1", "own", "1")
		expectIn(t, k.operate("backup", "saved", "--pool", "front"), "1 more keys were on shards that do not own them")
		expectIn(t, k.operate("restore", "saved", "--replace", "--pool", "front"), "1 stay in misplaced-N.rdb", "another pool")
		direct.Expect(":2\r\n", "DBSIZE")

		other := startKeyway(t, "embedded: 1")
		other.operate("restore", filepath.Join(k.dir, "saved"))
		other.dial().Expect(":2\r\n", "EXISTS", "s:hidden", "own")
	})
}

func TestReplacingAPoolsDataSparesAnotherPoolOnItsServers(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		shards := shardsOn(start(t))
		k, back := startTwoPools(t, shards, shards+", database: 2")
		k.dial().Expect(ok, "SET", "front's", "1")
		k.operate("backup", "saved", "--pool", "front")
		back.Expect(ok, "SET", "back's", "1")
		k.operate("restore", "saved", "--replace", "--pool", "front")
		back.Expect(bulk("1"), "GET", "back's")

		k.operate("backup", "back's", "--pool", "back")
		k.operate("restore", "back's", "--replace", "--pool", "back")
		k.dial().Expect(bulk("1"), "GET", "front's")

		shards = shardsOn(start(t))
		k, _ = startTwoPools(t, shards, shards)
		k.operate("backup", "saved", "--pool", "front")
		k.refuse([]string{"restore", "saved", "--replace", "--pool", "front"}, `would delete the keys of pool "back"`)
	})
}

func TestAnImportDoesNotFinishWithoutTheKeysOfADatabaseThatThePoolLacks(t *testing.T) {
	t.Parallel()
	redis, k := startQuickRedis(t), startKeyway(t, shardsOn(startQuickRedis(t))+", database: 2")
	importing := k.beginImport(redis)
	testkit.Dial(t, redis.Addr).Expect(ok, "SET", "late", "1")
	k.refuse([]string{"import", "--finish", "--force"}, "has keys in database 0, which the pool does not have")
	expectEqual(t, importing.ExitCode(t), 1)
}
