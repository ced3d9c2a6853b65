package test

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

// flushedBytes empties a server, and returns the memory that this frees. In a transaction,
// no resizing of its clients' buffers comes between the two readings.
func flushedBytes(server *testkit.Conn) float64 {
	for _, line := range []string{"MULTI", "INFO memory", "FLUSHALL SYNC", "INFO memory"} {
		server.Do(strings.Fields(line)...)
	}
	replies := server.Do("EXEC").Elements
	full, _ := strconv.ParseFloat(resp.InfoFields(replies[0].String())["used_memory"], 64)
	empty, _ := strconv.ParseFloat(resp.InfoFields(replies[2].String())["used_memory"], 64)
	return full - empty
}

func TestTheMemoryThatAFileNeedsIsEstimatedCloselyAndNeverFarTooHigh(t *testing.T) {
	t.Parallel()
	const count = 12_000
	for name, start := range map[string]serverKind{
		"store": startStore, "Redis 7": startQuickRedis,
		"Redis 8": func(t *testing.T, _ ...string) *testkit.Redis { return testkit.StartRedis8(t) },
		"Valkey":  func(t *testing.T, _ ...string) *testkit.Redis { return testkit.StartValkey(t) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			source, shard := testkit.Dial(t, start(t).Addr), start(t)
			k := startKeyway(t, fmt.Sprintf("shards: [{name: a, primary: %q}]", shard.Addr))
			flushedBytes(source) // Redis allocates statistics at a command's first use.
			testkit.Dial(t, shard.Addr).Expect(ok, "CONFIG", "SET", "maxmemory", "1")
			for _, line := range []string{
				"SET key:# v#", "SET key:# 1", "SET key:# " + strings.Repeat("v", 200), "SET key:# v# EX 9999", "HSET key:# field v#",
				"SADD set member:#", "HSET hash field:# v#", "ZADD sorted # member:#", "RPUSH list " + strings.Repeat("v", 60) + "#",
			} {
				source.Do("EVAL", `for i = 1, ARGV[1] do
					local words = {}
					for word in ARGV[2]:gsub('#', 100000 + i):gmatch('%S+') do words[#words + 1] = word end
					redis.call(unpack(words))
				end`, "0", strconv.Itoa(count), line)
				importing := testkit.Start(t, k.operator("import", savedFile(source)))
				importing.ExitCode(t)
				actual := flushedBytes(source)
				figure := regexp.MustCompile(`would take about ([\d.]+) ?([KM])`).FindStringSubmatch(importing.Output())
				if figure == nil {
					t.Fatalf("%.30s was not refused for its memory", line)
				}
				estimate, _ := strconv.ParseFloat(figure[1], 64)
				ratio := estimate * map[string]float64{"K": 1 << 10, "M": 1 << 20}[figure[2]] / actual
				if ratio < 0.7 || ratio > 1.05 {
					t.Errorf("%.30s takes %.0f bytes, and the estimate is %.2f of that", line, actual, ratio)
				}
			}
		})
	}
}
