package introspect_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"keyway/conf"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
)

func TestResetStatZeroesInfoAndNoCounterBehindIt(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind, WithShards(2))
		var infos []resp.Info
		for _, c := range []*testkit.Conn{f.Dial(), testkit.Dial(t, StockRedis(t))} {
			for _, line := range []string{"SET a 1", "GET a", "GET b", "GET c", "LPOP a", "CONFIG RESETSTAT", "GET b"} {
				c.Do(Words(line)...)
			}
			infos = append(infos, resp.InfoFields(c.Do("INFO", "all").String()))
		}
		for _, field := range []string{
			"keyspace_hits", "keyspace_misses", "total_connections_received", "total_error_replies", "cmdstat_set", "cmdstat_get", "cmdstat_config|resetstat",
		} {
			got, _, _ := strings.Cut(infos[0][field], ",")
			if want, _, _ := strings.Cut(infos[1][field], ","); got != want {
				t.Errorf("%s is %q, want %q", field, got, want)
			}
		}
		if stats := f.Stats(); stats.Commands["get"].Requests != 4 || stats.Accepted != 1 {
			t.Errorf("the counters for Prometheus have gone back: %+v", stats)
		}
	})
}

func TestLatencyWithoutSpikesAnswersAsRedisDoes(t *testing.T) {
	t.Parallel()
	SameAsRedis(t, StockRedis, `
		LATENCY LATEST
		LATENCY HISTORY command
		LATENCY GRAPH command
		LATENCY RESET
		LATENCY RESET command
		LATENCY DOCTOR
		LATENCY HISTOGRAM get no-such-command
		LATENCY HISTORY
		LATENCY NOTHING`, WithShards(2))
}

// causeSpike runs ever longer scripts on a shard until it has recorded one of so many milliseconds.
func causeSpike(shard *testkit.Conn, millis int64) {
	isLong := func(sample resp.Value) bool { return sample.At(1).Int >= millis }
	for rounds := 10_000; !slices.ContainsFunc(shard.Do("LATENCY", "HISTORY", "command").Elements, isLong); rounds *= 2 {
		shard.Expect("$-1\r\n", "EVAL", "for i = 1, tonumber(ARGV[1]) do end", "0", strconv.Itoa(rounds))
	}
}

func TestLatencyShowsTheSpikesOfAllShardsAsOneServers(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind, WithShards(3))
		c := f.Dial()
		c.Expect(OK, "CONFIG", "SET", "latency-monitor-threshold", "5")
		causeSpike(f.DialShard(0), 5)
		causeSpike(f.DialShard(2), 30)

		var rows []resp.Value
		for _, row := range c.Do("LATENCY", "LATEST").Elements {
			if row.At(0).String() == "command" { // A busy machine may add other events.
				rows = append(rows, row)
			}
		}
		if len(rows) != 1 || len(rows[0].Elements) != 4 || rows[0].At(3).Int < 30 {
			t.Fatalf("the latest are %q", rows)
		}
		history := c.Do("LATENCY", "HISTORY", "command").Elements
		var second, worst int64
		for _, sample := range history {
			if sample.At(0).Int <= second {
				t.Errorf("the history %q is not one sample a second, in order", history)
			}
			second, worst = sample.At(0).Int, max(worst, sample.At(1).Int)
		}
		if worst < 30 {
			t.Errorf("the history %q lacks the worst spike", history)
		}
		for _, line := range []string{"LATENCY GRAPH command", "LATENCY DOCTOR"} {
			if text := c.Do(Words(line)...).String(); !strings.Contains(text, "Shard s0:\n") || !strings.Contains(text, "Shard s2:\n") {
				t.Errorf("%s says %q", line, text)
			}
		}

		c.Expect(OK, "CONFIG", "SET", "latency-monitor-threshold", "0")
		c.Expect(Integer(1), "LATENCY", "RESET", "command", "no-such-event")
		c.Expect("*0\r\n", "LATENCY", "HISTORY", "command")
	})
}

func TestLatencyHistogramCountsTheClientsCommands(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore)
	for _, c := range []*testkit.Conn{f.Dial(), f.DialRESP3(), testkit.Dial(t, StockRedis(t))} {
		for _, line := range []string{"MGET a", "CONFIG RESETSTAT", "MGET a b c d", "MGET a b c d", "CLIENT ID", "PING"} {
			c.Do(Words(line)...)
		}
		all := c.Do("LATENCY", "HISTOGRAM", "MGET", "client", "set")
		mget, _ := all.Field("mget")
		calls, _ := mget.Field("calls")
		buckets, _ := mget.Field("histogram_usec")
		if _, found := all.Field("client|id"); !found || len(all.Elements) != 4 || calls.Int != 2 || buckets.At(len(buckets.Elements)-1).Int != 2 {
			t.Errorf("got %q", all.Raw)
		}
	}
}

func TestEveryShardSavesInTheBackground(t *testing.T) {
	t.Parallel()
	f := Start(t, StockRedis, WithShards(2))
	c := f.Dial()
	awaitAll := func(field string) {
		for shard := range f.Shards {
			direct := f.DialShard(shard)
			testkit.Eventually(t, "the shard has written its file", func() bool {
				info := resp.InfoFields(direct.Do("INFO", "persistence").String())
				return info[field] == "1" && info["rdb_bgsave_in_progress"] == "0"
			})
		}
	}
	c.Expect("-ERR syntax error\r\n", "BGSAVE", "soon")
	c.Expect("+Background saving started\r\n", "BGSAVE")
	awaitAll("rdb_saves")
	c.Expect("+Background append only file rewriting started\r\n", "BGREWRITEAOF")
	awaitAll("aof_rewrites")

	inMemory := Start(t, OwnStore, WithShards(1), WithConfig(func(pool *conf.Pool) { pool.Embedded, pool.ShardsInMemory = true, true }))
	inMemory.Dial().ExpectError([]string{"BGSAVE"}, "keep no files")
}
