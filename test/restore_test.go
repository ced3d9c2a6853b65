package test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/internal/testkit"
)

const noWrites = "NOPERM the pool takes no writes"

// setMany writes numbered keys.
func setMany(c *testkit.Conn, prefix string, count int, value string) {
	const batch = 500
	for first := 0; first < count; first += batch {
		var requests []byte
		size := min(batch, count-first)
		for i := range size {
			requests = resp.AppendCommand(requests, "SET", fmt.Sprint(prefix, first+i), value)
		}
		c.SendRaw(string(requests))
		c.ExpectReplies(slices.Repeat([]string{ok}, size)...)
	}
}

// replacement is a pool with data of its own, and a backup of other data. Shard b is behind a relay.
type replacement struct {
	*keyway
	flags  []string
	a, b   *testkit.Conn
	relay  *testkit.Relay
	before []string
}

func newReplacement(t *testing.T, start serverKind, incomingKeys int, incomingValue string) *replacement {
	a, b := start(t), start(t)
	r := &replacement{keyway: newKeyway(t), a: testkit.Dial(t, a.Addr), b: testkit.Dial(t, b.Addr), relay: testkit.NewRelay(t, b.Addr)}
	r.flags = r.poolFlags(fmt.Sprintf("shards: [{name: a, primary: %q}, {name: b, primary: %q}]", a.Addr, r.relay.Addr))
	r.start(r.flags...)
	c := r.dial()
	setMany(c, "incoming:", incomingKeys, incomingValue)
	r.operate("backup", "saved")
	c.Expect(ok, "FLUSHALL")
	fillSample(c)
	setMany(c, "mine:", 50, "v")
	r.before = everything(c)
	return r
}

// leaveRoom sets each shard's maxmemory to what it uses, and so much more. It first waits for the
// last job's label, since writing that on a full shard can bring the old limit back for a round trip.
func (r *replacement) leaveRoom(sizeBytes int) {
	for _, shard := range []*testkit.Conn{r.a, r.b} {
		testkit.Eventually(r.t, "the shard has the latest record", func() bool {
			must(r.t, shard.SetDeadline(time.Now().Add(testkit.Patience)))
			marks, err := fence.Inspect(shard.Client)
			return err == nil && len(marks.Labels) == 1 && marks.Labels[0].Revision == r.record().Revision()
		})
		used, _ := strconv.Atoi(resp.InfoFields(shard.Do("INFO", "memory").String())["used_memory"])
		shard.Expect(ok, "CONFIG", "SET", "maxmemory", strconv.Itoa(used+sizeBytes))
	}
}

// stall returns a restore that has deleted the pool's data and loaded shard a, and waits for b.
func (r *replacement) stall() *testkit.Process {
	r.relay.Shun("incoming:")
	restoring := testkit.Start(r.t, r.operator("restore", "saved", "--replace"))
	testkit.Eventually(r.t, "the restore to be under way", func() bool { return len(r.a.Do("KEYS", "incoming:*").Elements) > 0 })
	r.b.Expect(":0\r\n", "DBSIZE")
	return restoring
}

func (r *replacement) expectOldData() {
	r.t.Helper()
	r.relay.Welcome()
	c := r.dial()
	testkit.Eventually(r.t, "the links that the relay has reset are back", func() bool { return c.Do("DBSIZE").Err() == nil })
	if now := everything(c); !slices.Equal(now, r.before) {
		differing := slices.DeleteFunc(slices.Clone(now), func(line string) bool { return slices.Contains(r.before, line) })
		r.t.Errorf("the pool has %d keys, and had %d; these are new or changed:\n%.500s", len(now), len(r.before), differing)
	}
	c.Expect(bulk("hello"), "FCALL", "greet", "1", "text")
	c.Expect(ok, "SELECT", "3")
	c.Expect(bulk("elsewhere"), "GET", "text")
	c.Expect(":0\r\n", "DEL", "absent") // It takes writes again.
}

func (r *replacement) rollbacks() []string {
	folders, _ := filepath.Glob(filepath.Join(r.dir, "keyway-data", "rollback", "*"))
	return folders
}

func TestARestoreIsJudgedByMemoryAndNotByItsFiles(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		r := newReplacement(t, start, 200, strings.Repeat("v", 50_000)) // Redis's files of it have 120 KB.
		r.leaveRoom(2 << 20)
		r.refuse([]string{"restore", "saved", "--replace"}, "lacks the memory: its keys would take about")
		r.expectOldData()
		expectEqual(t, len(r.rollbacks()), 0)

		r.refuse([]string{"restore", "saved", "--replace", "--allow-eviction"}, "OOM", "the pool has its data of 20")
		r.expectOldData()
		expectEqual(t, len(r.rollbacks()), 1)

		r.leaveRoom(10 << 20)
		r.operate("restore", "saved", "--replace")
		r.dial().Expect(":200\r\n", "DBSIZE")
		expectEqual(t, len(r.rollbacks()), 1)
	})
}

func TestARollbackRefillsShardsThatWereOverTheirLimit(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		r := newReplacement(t, start, 200, strings.Repeat("v", 50_000))
		setMany(r.dial(), "large:", 100, strings.Repeat("v", 20_000))
		r.before = everything(r.dial())
		r.leaveRoom(-200_000)
		limit := r.a.Do("CONFIG", "GET", "maxmemory")
		r.refuse([]string{"restore", "saved", "--replace", "--allow-eviction"}, "OOM", "the pool has its data of 20")
		r.a.Expect(string(limit.Raw), "CONFIG", "GET", "maxmemory")
		r.leaveRoom(10 << 20)
		r.expectOldData()
	})
}

func TestAnAbortedRestoreIsRolledBack(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		r := newReplacement(t, start, 100, "v")
		restoring := r.stall()
		r.dial().ExpectError([]string{"SET", "late", "1"}, noWrites)
		expectIn(t, r.operate("abort"), "aborted", "the pool has its data of 20")
		expectEqual(t, restoring.ExitCode(t), 1)
		r.expectOldData()
	})
}

func TestARestoreWhoseProxyStopsIsRolledBackAtTheNextStart(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		r := newReplacement(t, start, 100, "v")
		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
			restoring := r.stall()
			r.Signal(signal)
			r.ExitCode(t)
			r.start(r.flags...)
			expectEqual(t, restoring.ExitCode(t), 1)
			expectIn(t, restoring.Output(), "has stopped", `keyway restore "`+filepath.Join(r.dir, "keyway-data", "rollback"))
			r.awaitLog(`job="rollback to`)
			expectIn(t, r.operate("wait"), "rollback to", "done in")
			r.expectOldData()
		}
	})
}

func TestARollbackThatFailsNamesTheCommandThatBringsTheDataBack(t *testing.T) {
	t.Parallel()
	r := newReplacement(t, startQuickRedis, 100, "v")
	r.b.Expect(ok, "ACL", "SETUSER", "default", "-set")
	restoring := testkit.Start(t, r.operator("restore", "saved", "--replace"))
	expectEqual(t, restoring.ExitCode(t), 1)
	advice := regexp.MustCompile(`(?s)could not be put back.*keyway restore "(.+)" --replace`).FindStringSubmatch(restoring.Output())
	if advice == nil {
		t.Fatal("no command is named")
	}
	r.b.Expect(ok, "ACL", "SETUSER", "default", "+set")
	r.Kill()
	r.start(r.flags...)
	r.dial().ExpectError([]string{"SET", "late", "1"}, noWrites)
	r.refuse([]string{"restore", "saved", "--merge"}, "has yet to be rolled back")
	r.operate("restore", advice[1], "--replace")
	r.expectOldData()
}

func TestDataThatCannotBeSavedIsReplacedOnlyWithAFlag(t *testing.T) {
	t.Parallel()
	r := newReplacement(t, startQuickRedis, 100, "v")
	r.b.Expect(ok, "ACL", "SETUSER", "default", "-psync")
	r.refuse([]string{"restore", "saved", "--replace"}, "nothing was deleted", "replication is denied")
	r.expectOldData()
	r.operate("restore", "saved", "--replace", "--no-rollback")
	r.dial().Expect(":100\r\n", "DBSIZE")
	expectEqual(t, len(r.rollbacks()), 0)
}

func TestMisplacedKeysAreBackedUpAndNeverRestoredOverTheirOwners(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		a, b := start(t), start(t)
		k := startKeyway(t, fmt.Sprintf("shards: [{name: a, primary: %q}, {name: b, primary: %q}]", a.Addr, b.Addr))
		c := k.dial()
		setMany(c, "both:", 20, "the owner's")
		shadowed := keysOn(t, b.Addr)
		direct := testkit.Dial(t, a.Addr)
		for _, key := range testkit.Dial(t, b.Addr).Do("KEYS", "*").Elements {
			direct.Expect(ok, "SET", key.String(), "misplaced")
		}
		setMany(direct, "direct:", 1000, "v")
		countDirect := append([]string{"EXISTS"}, numberedNames("direct:", 1000)...)
		hidden := 1000 - c.Do(countDirect...).Int
		expectIn(t, k.operate("backup", "saved"), fmt.Sprint(hidden+shadowed, " more keys were on shards that do not own them"))

		onA := keysOn(t, a.Addr)
		for _, into := range []*keyway{k, startKeyway(t, "embedded: 3")} {
			expectIn(t, into.operate("restore", filepath.Join(k.dir, "saved"), "--replace"),
				fmt.Sprintf("%d went to their owners; %d stay in misplaced-N.rdb because the owner has a key of that name", hidden, shadowed))
			into.dial().Expect(":1000\r\n", countDirect...)
			into.dial().Expect("*20\r\n"+strings.Repeat(bulk("the owner's"), 20), append([]string{"MGET"}, numberedNames("both:", 20)...)...)
		}
		expectEqual(t, keysOn(t, a.Addr), onA) // The misplaced keys were not the pool's to delete.

		must(t, os.Truncate(filepath.Join(k.dir, "saved", "misplaced-0.rdb"), 100))
		k.refuse([]string{"restore", "saved", "--replace"}, "misplaced-0.rdb is damaged")
	})
}

func numberedNames(prefix string, count int) (names []string) {
	for i := range count {
		names = append(names, fmt.Sprint(prefix, i))
	}
	return names
}

// Beside the sample, the fixture has these misplaced keys: text, and in database 3 the list stray with a deadline.
func TestABackupOfVersion2OpensWhole(t *testing.T) {
	t.Parallel()
	fixture, _ := filepath.Abs("testdata/backup-v2")
	k := startKeyway(t, "embedded: 3")
	expectIn(t, k.operate("restore", fixture), "1 went to their owners; 1 stay")
	c := k.dial()
	expectSample(t, c)
	c.Expect(ok, "SELECT", "3")
	c.Expect("*1\r\n"+bulk("a"), "LRANGE", "stray", "0", "-1")
	c.Expect(":4000000000000\r\n", "PEXPIRETIME", "stray")

	other := startKeyway(t, "embedded: 1")
	c = other.dial()
	c.Expect(ok, "SELECT", "3")
	c.Expect(ok, "SET", "stray", "mine")
	expectIn(t, other.operate("restore", fixture, "--merge"), "0 went to their owners; 2 stay")
	c.Expect(bulk("mine"), "GET", "stray")
}

func TestARestoreThatAFailoverCutsOffIsRolledBack(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		primary, replica := start(t), start(t)
		relay := testkit.NewRelay(t, primary.Addr)
		k := startReplicated(t, patientPool, &testkit.Redis{Process: primary.Process, Addr: relay.Addr}, replica)
		c := k.dial()
		c.Expect(ok, "SET", "incoming", "1")
		k.operate("backup", "saved")
		c.Expect(ok, "RENAME", "incoming", "mine")
		testkit.Eventually(t, "the replica has the pool's data", func() bool { return testkit.Dial(t, replica.Addr).Do("EXISTS", "mine").Int == 1 })

		relay.Shun("incoming")
		restoring := testkit.Start(t, k.operator("restore", "saved", "--replace"))
		testkit.Eventually(t, "the replica has lost it", func() bool { return keysOn(t, replica.Addr) == 0 })
		relay.Down()
		expectEqual(t, restoring.ExitCode(t), 1)
		k.awaitLog(`job="rollback to`)
		expectIn(t, k.operate("wait"), "rollback to", "done in")
		k.dial().Expect("*1\r\n"+bulk("mine"), "KEYS", "*")
	})
}

func TestAFleetTakesNoWritesUntilARollbackIsDoneOrGivenUp(t *testing.T) {
	t.Parallel()
	shard := startQuickRedis(t)
	f := startFleet(t, 2, shardsOn(shard))
	restorer, other := f.proxies[0], f.proxies[1]
	c := other.dial()
	c.Expect(ok, "SET", "incoming", "1")
	restorer.operate("backup", "saved")
	c.Expect(ok, "RENAME", "incoming", "mine")
	testkit.Dial(t, shard.Addr).Expect(ok, "ACL", "SETUSER", "default", "-set") // The rollback fails too.
	restorer.refuse([]string{"restore", "saved", "--replace"}, "could not be put back")
	restorer.Kill()

	c.ExpectError([]string{"INCR", "late"}, noWrites)
	testkit.Eventually(t, "the job's end", func() bool { return other.pool().Job == nil })
	expectIn(t, other.operate("status"), "takes no writes", "keyway restore", "keyway abort")
	_, metrics := other.get("/metrics")
	expectIn(t, metrics, `keyway_rollback_owed{pool="main"} 1`)
	folder := other.pool().Rollback
	expectIn(t, other.operate("abort"), folder, "takes writes again")
	c.Expect(":1\r\n", "INCR", "late")

	testkit.Dial(t, shard.Addr).Expect(ok, "ACL", "SETUSER", "default", "+set")
	other.operate("restore", folder, "--merge")
	c.Expect(":2\r\n", "EXISTS", "mine", "late")
}

func TestARestoreOrImportThatIsDoneOutlastsACrashOfTheShards(t *testing.T) {
	overBothServers(t, func(t *testing.T, start serverKind) {
		shard, source := start(t, "--save", "3600 1"), startQuickRedis(t)
		k := startKeyway(t, shardsOn(shard))
		keys := fill(testkit.Dial(t, source.Addr), 100)
		for _, load := range [][]string{{"import", "redis://" + source.Addr, "--once"}, {"restore", "saved", "--replace"}} {
			k.operate(load...)
			shard.Restart(t)
			awaitLoaded(t, shard)
			k.awaitKeys(len(keys))
			must(t, os.RemoveAll(filepath.Join(k.dir, "saved")))
			k.operate("backup", "saved")
			k.dial().Expect(ok, "SET", "later", "1")
			direct := testkit.Dial(t, shard.Addr)
			testkit.Eventually(t, "a save after the backup's snapshot", func() bool { return direct.Do("SAVE").Err() == nil })
		}
	})
}
