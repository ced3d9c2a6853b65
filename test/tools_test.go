package test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

func (k *keyway) redisTool(name string, args ...string) *exec.Cmd {
	return exec.Command(testkit.Program(k.t, name), append([]string{"-p", k.port()}, args...)...)
}

func TestRedisCLI(t *testing.T) {
	t.Parallel()
	overBothKinds(t, 4, func(t *testing.T, shards string) {
		const count = 20_000
		k := startKeyway(t, shards)
		commands := resp.AppendCommand(nil, "RPUSH", "long", "a", "b", strings.Repeat("c", 5000))
		for i := range count - 1 {
			commands = resp.AppendCommand(commands, "SET", fmt.Sprint("k", i), "v")
		}
		pipe := k.redisTool("redis-cli", "--pipe")
		pipe.Stdin = strings.NewReader(string(commands))
		expectIn(t, run(t, pipe), fmt.Sprint("errors: 0, replies: ", count))

		seen := map[string]bool{}
		for key := range strings.Lines(run(t, k.redisTool("redis-cli", "--scan"))) {
			seen[key] = true
		}
		if len(seen) != count {
			t.Errorf("--scan found %d keys", len(seen))
		}
		expectIn(t, run(t, k.redisTool("redis-cli", "--bigkeys")), fmt.Sprint("Sampled ", count, " keys"), `'"long"' has 3 items`)
		expectIn(t, run(t, k.redisTool("redis-cli", "--memkeys")), `Biggest   list found '"long"' has 5`)
		expectIn(t, run(t, k.redisTool("redis-cli", "-3", "MGET", "k1", "k2")), "v\nv\n")

		stat := testkit.Start(t, k.redisTool("redis-cli", "--stat", "-i", "0.001")) // It flushes only a full buffer.
		testkit.Eventually(t, "--stat shows the keys", func() bool { return strings.Contains(stat.Output(), fmt.Sprint("\n", count, " ")) })
	})
}

func TestAFullRunOfRedisBenchmark(t *testing.T) {
	t.Parallel()
	overBothKinds(t, 4, func(t *testing.T, shards string) {
		output := run(t, startKeyway(t, shards).redisTool("redis-benchmark", "-q", "-n", "1000", "-r", "1000"))
		expectIn(t, output, "PING_INLINE: ", "ZPOPMIN: ", "LRANGE_600", "MSET (10 keys): ", "XADD: ")
		if strings.Contains(output, "WARNING") || strings.Contains(output, "Error") {
			t.Error(output)
		}
	})
}

func node(t *testing.T, script string, args ...string) *exec.Cmd {
	if _, err := os.Stat("testdata/node/node_modules"); err != nil {
		testkit.Missing(t, "run npm ci in test/testdata/node")
	}
	return exec.Command(testkit.Program(t, "node"), append([]string{"testdata/node/" + script}, args...)...)
}

func TestIoredis(t *testing.T) {
	t.Parallel()
	overBothKinds(t, 4, func(t *testing.T, shards string) {
		expectIn(t, run(t, node(t, "ioredis.mjs", startKeyway(t, shards).port())), "passed")
	})
}
