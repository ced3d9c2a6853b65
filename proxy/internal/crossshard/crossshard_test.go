package crossshard_test

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

func TestMain(m *testing.M) { Main(m) }

func TestReadsAcrossShardsGiveRedissExactResults(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		SameAsRedis(t, kind, `
			SADD a x y
			SADD b y
			SET text v
			ZADD c 0.1 x 0.2 y inf z -0 w
			ZADD d 0.7 y -inf z
			ZADD e 1e-7 y 3 x 5 z
			SINTER a b
			SDIFF a b none
			SUNION b none
			SINTER a none text
			SINTERCARD 2 a b LIMIT 0
			SINTERCARD 2 a b LIMIT -1
			ZUNION 3 c d e WITHSCORES
			ZUNION 4 c d e a WEIGHTS 3 0 -1.5 inf AGGREGATE MIN WITHSCORES
			ZINTER 3 e c d WEIGHTS 0.3 0 1e300 WITHSCORES
			ZINTER 2 c a AGGREGATE max
			ZINTERCARD 2 c e LIMIT 2
			ZDIFF 3 c b none WITHSCORES
			ZUNION 2 c text WEIGHTS x
			ZUNION 2 c d WEIGHTS 1 x
			ZDIFF 2 c d WEIGHTS 1 2
			PFADD h1 a b c
			PFADD h2 c d
			PFCOUNT h1 h2 none
			PFCOUNT h1 text
			PFCOUNT h1 a
			MSET k1 ohmytext k2 mynewtext
			LCS k1 k2
			LCS k1 none LEN
			LCS k1 k2 IDX MINMATCHLEN 2 WITHMATCHLEN
			LCS k1 k2 IDX LEN
			LCS k1 a NOSUCH
			LCS k1 k2 NOSUCH`)
	})
}

func TestWritesAcrossShardsAreRefusedIfSwitchedOff(t *testing.T) {
	t.Parallel()
	c := Start(t, OwnStore, WithoutCrossShardWrites).Dial()
	c.Expect(Integer(1), "SADD", "a", "x")
	for _, line := range []string{
		"SUNIONSTORE b a", "ZUNIONSTORE b 1 a", "COPY a b", "RENAME a b", "SMOVE a b x", "LMOVE a b LEFT LEFT",
		"BRPOPLPUSH a b 0", "MSETNX b 1 c 2", "PFMERGE b c", "BITOP NOT b c", "SORT a ALPHA STORE b",
	} {
		c.ExpectError(Words(line), "CROSSSLOT", "hash tag", "cross_shard_writes")
	}
	c.Expect(Array("a"), "KEYS", "*")
}

func TestWritesAcrossShardsGiveRedissResults(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		SameAsRedis(t, kind, `
			SADD a 1 2 3
			SADD b 2 3 4
			SET text v PXAT 99999999999999
			SINTERSTORE c a b
			SMEMBERS c
			SET wrong type
			SINTERSTORE wrong a b
			SUNIONSTORE a a b none
			SDIFFSTORE c a text
			SORT a DESC STORE list
			ZUNIONSTORE z 2 a b WEIGHTS 1 2.5
			ZRANGESTORE z2 z 0 1
			ZRANGE z2 0 -1 WITHSCORES
			ZINTERSTORE z 2 z none
			EXISTS z
			GEOADD places 13.36 38.11 palermo 15.08 37.5 catania
			GEOSEARCHSTORE near places FROMLONLAT 15 37 BYRADIUS 100 km
			GEORADIUS places 15 37 200 km STOREDIST near
			ZCARD near
			BITOP XOR bits text none
			PFADD h1 a b
			PFADD h2 c
			PFMERGE h2 h1
			PFCOUNT h2
			COPY text a
			COPY text copy
			COPY none copy REPLACE
			COPY text copy DB 1
			RENAME none a
			RENAMENX text a
			RENAME text renamed
			MGET text renamed copy
			SMOVE a b 1
			SMOVE a b 9
			SMOVE a copy 2
			SMOVE none copy 2
			SMEMBERS b
			LMOVE list other LEFT RIGHT
			RPOPLPUSH list other
			BLMOVE list other RIGHT RIGHT 0
			LMOVE list copy LEFT LEFT
			LMOVE list other UP DOWN
			LMOVE none other LEFT LEFT
			BRPOPLPUSH none other 0.01
			LRANGE other 0 -1
			LRANGE list 0 -1
			XREADGROUP STREAMS a b c 0 0 0
			MSETNX n1 1 n2 2 n1 3
			MSETNX n3 1 n2 2
			MSETNX n3 1 n4
			MGET n1 n2 n3
			PEXPIRETIME copy
			PEXPIRETIME renamed
			DBSIZE`)
	})
}

func TestAShardThatFailsBeforeTheCommitChangesNothing(t *testing.T) {
	t.Parallel()
	for _, move := range []struct{ fill, move, count string }{
		{"RPUSH src x", "LMOVE src dst LEFT LEFT", "LLEN"},
		{"SADD src x", "SMOVE src dst x", "SCARD"},
		{"RPUSH src x", "RENAME src dst", "LLEN"},
	} {
		f := Start(t, OwnStore, WithRelays, WithShards(2))
		source, destination := f.KeyOn(0, "src"), f.KeyOn(1, "dst")
		named := func(line string) []string {
			return Words(strings.NewReplacer("src", source, "dst", destination).Replace(line))
		}
		c := f.Dial()
		c.Do(named(move.fill)...)

		f.Relays[1].Down()
		c.ExpectError(named(move.move), "shard s1", "was not applied")
		f.DialShard(0).Expect(Integer(1), move.count, source)
		f.Relays[1].Up()

		received := f.Relays[1].Received()
		f.Relays[1].Stall()
		c.Send(named(move.move)...)
		testkit.Eventually(t, "the destination is asked", func() bool { return f.Relays[1].Received() > received })
		f.AwaitStandstill(strings.ToLower(Words(move.move)[0]))
		f.Relays[0].Down()
		f.Relays[1].Resume()
		ExpectError(t, c.Receive(), "shard s0", "was not applied")
		f.DialShard(0).Expect(Integer(1), move.count, source)
		f.DialShard(1).Expect(Integer(0), move.count, destination)
	}
}

func TestWorkersThatRaceToMoveElementsGetEachOnce(t *testing.T) {
	t.Parallel()
	const workers, jobs = 4, 200
	f := Start(t, OwnStore)
	c := f.Dial()
	var want []string
	for i := range jobs {
		want = append(want, strconv.Itoa(1000+i))
	}
	c.Do(append([]string{"RPUSH", "jobs"}, want...)...)
	var running sync.WaitGroup
	for range workers {
		worker := f.Dial()
		running.Go(func() {
			for job, err := worker.TryDo("RPOPLPUSH", "jobs", "taken"); !job.Null; job, err = worker.TryDo("RPOPLPUSH", "jobs", "taken") {
				if err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	running.Wait()
	if got := slices.Sorted(slices.Values(Texts(c.Do("LRANGE", "taken", "0", "-1")))); !slices.Equal(got, want) {
		t.Errorf("moved %d jobs, want %d different ones", len(got), len(want))
	}
}

func TestKeysPastTheSizeLimitAreRefusedBeforeTheyAreFetched(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore)
	c := f.Dial()
	c.Do("SETRANGE", "big", strconv.Itoa(40<<20), "x")
	for _, line := range []string{"LCS big b", "PFCOUNT big b", "SUNION big b", "COPY big b", "RENAME big b"} {
		c.ExpectError(Words(line), "CROSSSLOT", "32 MB", "hash tag")
	}
	for _, shard := range f.Stats().Shards {
		if shard.ReplyBytes > 1<<20 {
			t.Errorf("shard %s sent %d bytes", shard.Name, shard.ReplyBytes)
		}
	}
}

func TestLargeSetsAreCombinedOffTheLoop(t *testing.T) {
	t.Parallel()
	c := Start(t, OwnStore).Dial()
	for _, key := range []string{"even", "third"} {
		sadd := []string{"SADD", key}
		for i := range 20_000 {
			sadd = append(sadd, "member"+strconv.Itoa(i*(len(key)-2)))
		}
		c.Do(sadd...)
	}
	c.Expect(Integer(6667), "SINTERCARD", "2", "even", "third")
}
