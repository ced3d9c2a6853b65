package backend_test

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"keyway/internal/difftest"
	"keyway/internal/testkit"
)

// peer is another server that shares the store's formats.
type peer struct {
	name           string
	start          func(testing.TB, ...string) *testkit.Redis
	hasFieldExpiry bool
	// loadsFieldExpiry is false of Valkey, whose files spell it otherwise than Redis's.
	loadsFieldExpiry bool
}

func peers() []peer {
	return []peer{{"redis7", testkit.StartRedis, false, false}, {"redis8", testkit.StartRedis8, true, true}, {"valkey", testkit.StartValkey, true, false}}
}

func addExpiringFields(t testing.TB, c *testkit.Conn) {
	mustDo(t, c, "HSET aging a 1 b 2", "HPEXPIREAT aging 9000000000000 FIELDS 1 a", "COPY hash600 aging600", "HSET aging600 a 1", "HEXPIRE aging600 99999 FIELDS 1 a")
}

func copyOf(t testing.TB, dir string) string {
	t.Helper()
	copied := t.TempDir()
	if err := os.CopyFS(copied, os.DirFS(dir)); err != nil {
		t.Fatal(err)
	}
	return copied
}

func expectAccepted(t *testing.T, checker, path, verdict string) {
	t.Helper()
	if output, err := exec.Command(testkit.Program(t, checker), path).CombinedOutput(); err != nil || !strings.Contains(string(output), verdict) {
		t.Errorf("%s: %v\n%s", checker, err, output)
	}
}

// writeBothFiles leaves a snapshot, and a log with both a base and commands.
func writeBothFiles(t *testing.T, c *testkit.Conn, withFieldExpiry bool) {
	add := func() {
		if addEveryType(t, c); withFieldExpiry {
			addExpiringFields(t, c)
		}
	}
	add()
	mustDo(t, c, "SWAPDB 0 1", "BGREWRITEAOF")
	awaitRewrite(t, c)
	add()
	mustDo(t, c, "SAVE")
}

func TestFilesCrossBothWays(t *testing.T) {
	t.Parallel()
	for _, p := range peers() {
		t.Run("to "+p.name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			s, c := openStore(t, "dir", dir, "appendonly", "yes")
			writeBothFiles(t, c, p.loadsFieldExpiry)
			want := contentsOf(t, s.address)
			s.mustStop(t)
			for _, appendOnly := range []string{"no", "yes"} {
				expectContents(t, p.start(t, "--dir", copyOf(t, dir), "--appendonly", appendOnly).Addr, want)
			}
			if !p.hasFieldExpiry {
				expectAccepted(t, "redis-check-rdb", filepath.Join(dir, "dump.rdb"), "RDB looks OK")
				expectAccepted(t, "redis-check-aof", filepath.Join(dir, "appendonlydir", "appendonly.aof.manifest"), "All AOF files and manifest are valid")
			}
		})
		t.Run("from "+p.name, func(t *testing.T) {
			t.Parallel()
			dir := t.TempDir()
			other := p.start(t, "--dir", dir, "--appendonly", "yes", "--aof-timestamp-enabled", "yes")
			writeBothFiles(t, dialLoaded(t, other.Addr), p.hasFieldExpiry)
			want := contentsOf(t, other.Addr)
			other.Kill()
			for _, appendOnly := range []string{"no", "yes"} {
				expectContents(t, startStore(t, "dir", copyOf(t, dir), "appendonly", appendOnly), want)
			}
		})
	}
}

func TestASnapshotHasTheLowestVersionThatHoldsItsValues(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	_, c := openStore(t, "dir", dir)
	for _, step := range []struct{ command, header string }{
		{"SET text v", "REDIS0009"}, {"SADD words a b", "REDIS0009"}, {"HSET hash a 1", "REDIS0010"}, {"XGROUP CREATE log g $ MKSTREAM", "REDIS0010"},
		{"XGROUP CREATECONSUMER log g never-active", "REDIS0011"}, {"HEXPIRE hash 999 FIELDS 1 a", "REDIS0012"}, {"DEL hash log", "REDIS0009"},
	} {
		mustDo(t, c, step.command, "SAVE")
		if content := readFile(t, filepath.Join(dir, "dump.rdb")); !strings.HasPrefix(content, step.header) {
			t.Errorf("after %s the file starts with %.9s, want %s", step.command, content, step.header)
		}
	}
}

// pair is a primary with a replica.
type pair struct {
	primary, replica     string
	toPrimary, toReplica *testkit.Conn
}

func newPair(t *testing.T, primary, replica string) pair {
	p := pair{primary, replica, testkit.Dial(t, primary), testkit.Dial(t, replica)}
	follow(t, p.toReplica, primary)
	return p
}

func (p pair) expectEqual(t *testing.T) {
	t.Helper()
	awaitCatchUp(t, p.toPrimary, p.toReplica)
	expectContents(t, p.replica, contentsOf(t, p.primary))
	if failures, syncs := infoNumber(t, p.toReplica, "unexpected_error_replies"), infoNumber(t, p.toPrimary, "sync_full"); failures > 0 || syncs > 2 {
		t.Fatalf("%d commands failed on the replica, and there were %d full resynchronizations", failures, syncs)
	}
}

// The same random commands go to a store and to Redis. Each has the other kind as a
// replica, and the store also a replica of its own kind and a log.
func TestRandomWritesReachReplicasAndTheLog(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s, _ := openStore(t, "dir", dir, "appendonly", "yes")
	redis := testkit.StartRedis(t, "--hz", "500", "--locale-collate", "C", "--repl-diskless-sync-delay", "0")
	pairs := []pair{newPair(t, s.address, testkit.StartRedis(t).Addr), newPair(t, s.address, startStore(t)), newPair(t, redis.Addr, startStore(t))}
	options := difftest.Options{Reference: redis.Addr, Subject: s.address, Steps: 250, Pipeline: 32}
	options.Omit = func(name string, args []string) bool {
		// These count the replicas that have confirmed so far, and the two servers have different ones.
		if name == "wait" || name == "waitaof" {
			return true
		}
		// Redis does not pass on what PFADD does to a damaged sketch before it fails.
		return len(args) > 1 && strings.HasPrefix(args[1], "hll") && !strings.HasPrefix(name, "pf") && name != "del"
	}
	// The replicas keep their encodings, except that a sketch's shows in its bytes.
	for _, options.Setup = range [][][]string{nil, {tinyEncodings(), {"CONFIG", "SET", "hll-sparse-max-bytes", "3000"}}} {
		for _, family := range append(difftest.Families(), "stream", "stream") {
			options.Families, options.Seed = slices.Compact([]string{family, "string"}), options.Seed+1
			difftest.Run(t, options)
			for _, p := range pairs {
				p.expectEqual(t)
			}
		}
		replayed := copyOf(t, dir)
		expectContents(t, startStore(t, "dir", replayed, "appendonly", "yes"), contentsOf(t, s.address))
	}
}

func TestEveryTypeCrossesBothWaysInAFullResynchronization(t *testing.T) {
	t.Parallel()
	for _, p := range peers() {
		t.Run(p.name, func(t *testing.T) {
			t.Parallel()
			for _, ends := range [][2]string{{startStore(t), p.start(t).Addr}, {p.start(t, "--repl-diskless-sync-delay", "0").Addr, startStore(t)}} {
				c := testkit.Dial(t, ends[0])
				if addEveryType(t, c); p.loadsFieldExpiry {
					addExpiringFields(t, c)
				}
				link, random := newPair(t, ends[0], ends[1]), rand.New(rand.NewPCG(1, 1))
				mustDo(t, c, "SWAPDB 0 1")
				addEveryType(t, c)
				for round := 0; round < 5 && p.hasFieldExpiry; round++ {
					for range 100 {
						c.Do(fieldCommand(random)...)
					}
					link.expectEqual(t)
				}
				link.expectEqual(t)
			}
		})
	}
}
