package replicate_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"keyway/internal/testkit"
	"keyway/internal/testkit/difftest"
	"keyway/internal/testkit/storetest"
)

// pair is a primary with a replica.
type pair struct {
	primary, replica     string
	toPrimary, toReplica *testkit.Conn
}

func newPair(t *testing.T, primary, replica string) pair {
	p := pair{primary, replica, testkit.Dial(t, primary), testkit.Dial(t, replica)}
	storetest.Follow(t, p.toReplica, primary)
	return p
}

func (p pair) expectEqual(t *testing.T) {
	t.Helper()
	storetest.AwaitCatchUp(t, p.toPrimary, p.toReplica)
	storetest.ExpectContents(t, p.replica, storetest.ContentsOf(t, p.primary))
	if failures, syncs := storetest.InfoNumber(t, p.toReplica, "unexpected_error_replies"), storetest.InfoNumber(t, p.toPrimary, "sync_full"); failures > 0 || syncs > 2 {
		t.Fatalf("%d commands failed on the replica, and there were %d full resynchronizations", failures, syncs)
	}
}

// The same random commands go to a store and to Redis. Each has the other kind as a
// replica, and the store also a replica of its own kind and a log.
func TestRandomWritesReachReplicasAndTheLog(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s, _ := storetest.Open(t, "dir", dir, "appendonly", "yes")
	redis := testkit.StartRedis(t, "--hz", "500", "--locale-collate", "C", "--repl-diskless-sync-delay", "0")
	pairs := []pair{newPair(t, s.Addr, testkit.StartRedis(t).Addr), newPair(t, s.Addr, storetest.Start(t)), newPair(t, redis.Addr, storetest.Start(t))}
	options := difftest.Options{Reference: redis.Addr, Subject: s.Addr, Steps: 250, Pipeline: 32}
	options.Omit = func(name string, args []string) bool {
		// These count the replicas that have confirmed so far, and the two servers have different ones.
		if name == "wait" || name == "waitaof" {
			return true
		}
		// Redis does not pass on what PFADD does to a damaged sketch before it fails.
		return len(args) > 1 && strings.HasPrefix(args[1], "hll") && !strings.HasPrefix(name, "pf") && name != "del"
	}
	// The replicas keep their encodings, except that a sketch's shows in its bytes.
	for _, options.Setup = range [][][]string{nil, {storetest.TinyEncodings(), {"CONFIG", "SET", "hll-sparse-max-bytes", "3000"}}} {
		for _, family := range append(difftest.Families(), "stream", "stream") {
			options.Families, options.Seed = slices.Compact([]string{family, "string"}), options.Seed+1
			difftest.Run(t, options)
			for _, p := range pairs {
				p.expectEqual(t)
			}
		}
		replayed := storetest.CopyOf(t, dir)
		storetest.ExpectContents(t, storetest.Start(t, "dir", replayed, "appendonly", "yes"), storetest.ContentsOf(t, s.Addr))
	}
}

// The store passes on what Redis 8 has added in commands of Redis 7.2, and follows a Redis 8 that does not.
func TestRandomWritesOfRedis8ReachOlderReplicasAndTheLog(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	s, _ := storetest.Open(t, "dir", dir, "appendonly", "yes")
	redis := testkit.StartRedis8(t, "--hz", "500", "--repl-diskless-sync-delay", "0")
	pairs := []pair{newPair(t, s.Addr, testkit.StartRedis(t).Addr), newPair(t, s.Addr, storetest.Start(t)), newPair(t, redis.Addr, storetest.Start(t))}
	options := difftest.Options{Reference: redis.Addr, Subject: s.Addr, Steps: 250, Pipeline: 32}
	run := func(pairs []pair) {
		for _, family := range slices.Repeat(difftest.Redis8Families(), 3) {
			options.Families, options.Seed = []string{family}, options.Seed+1
			difftest.Run(t, options)
			for _, p := range pairs {
				p.expectEqual(t)
			}
		}
	}
	// After a trim with ACKED, the store's max-deleted-entry-id may differ from that of Redis.
	// And Redis does not pass on an XDELEX that has deleted only references.
	options.Omit = func(name string, args []string) bool {
		return (name == "xadd" || name == "xtrim") && slices.Contains(args, "ACKED") || name == "xdelex" && slices.Contains(args, "DELREF")
	}
	run(pairs)
	options.Omit = nil
	run(pairs[:2])
	storetest.ExpectContents(t, storetest.Start(t, "dir", storetest.CopyOf(t, dir), "appendonly", "yes"), storetest.ContentsOf(t, s.Addr))
}

func TestEveryTypeCrossesBothWaysInAFullResynchronization(t *testing.T) {
	t.Parallel()
	for _, p := range storetest.Peers() {
		t.Run(p.Name, func(t *testing.T) {
			t.Parallel()
			for _, ends := range [][2]string{{storetest.Start(t), p.Start(t).Addr}, {p.Start(t, "--repl-diskless-sync-delay", "0").Addr, storetest.Start(t)}} {
				c := testkit.Dial(t, ends[0])
				if storetest.AddEveryType(t, c); p.LoadsFieldExpiry {
					storetest.AddExpiringFields(t, c)
				}
				link, random := newPair(t, ends[0], ends[1]), rand.New(rand.NewPCG(1, 1))
				storetest.MustDo(t, c, "SWAPDB 0 1")
				storetest.AddEveryType(t, c)
				for round := 0; round < 5 && p.HasFieldExpiry; round++ {
					for range 100 {
						c.Do(storetest.FieldCommand(random)...)
					}
					link.expectEqual(t)
				}
				link.expectEqual(t)
			}
		})
	}
}
