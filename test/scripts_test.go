package test

import (
	"bufio"
	"os/exec"
	"strings"
	"testing"

	"keyway/internal/control/admin"
	"keyway/internal/testkit"
)

func (k *keyway) expectNoMisplacedKey() {
	k.t.Helper()
	expectIn(k.t, k.operate("rehome", "--dry-run"), "no key is misplaced")
}

// runBullMQ calls meanwhile while flows wait for their children in another queue.
func (k *keyway) runBullMQ(meanwhile func(), queues ...string) {
	k.t.Helper()
	cmd := node(k.t, "bullmq.mjs", append([]string{forbidErrors(k.t, k.address)}, queues...)...)
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StdoutPipe()
	cmd.Stderr = k.t.Output()
	must(k.t, inputErr, outputErr, cmd.Start())
	k.t.Cleanup(func() { _ = cmd.Process.Kill(); _ = cmd.Wait() }) // It has ended, unless the test has failed.
	lines := bufio.NewScanner(output)
	lines.Scan()
	expectEqual(k.t, lines.Text(), "waiting")
	meanwhile()
	must(k.t, input.Close())
	lines.Scan()
	expectEqual(k.t, lines.Text(), "passed")
	k.expectNoMisplacedKey()
}

func (k *keyway) crossings() (list admin.Crossings) {
	decode(k.t, k.operate("crossings", "--json"), &list)
	return list
}

func TestBullMQWithPlainNamesAndAShardAddedInBetween(t *testing.T) {
	t.Parallel()
	overBothKinds(t, 4, func(t *testing.T, shards string) {
		k, added := startKeyway(t, shards), []string{"shard", "add", "new"}
		if !strings.HasPrefix(shards, "embedded") {
			added = append(added, testkit.StartRedis(t, "--repl-diskless-sync-delay", "0").Addr)
		}
		k.runBullMQ(func() { k.operate(added...) }, "mail", "parts")
	})
}

func TestBullMQWithTags(t *testing.T) {
	t.Parallel()
	overBothKinds(t, 4, func(t *testing.T, shards string) { startKeyway(t, shards).runBullMQ(func() {}, "{mail}", "{parts}") })
}

func TestCrossingsSayHowToPinBullMQ(t *testing.T) {
	t.Parallel()
	k := startKeyway(t, "embedded: 4")
	expectIn(t, k.operate("crossings"), "nothing has crossed shards")
	k.runBullMQ(func() {
		expectIn(t, k.operate("crossings"), "TOP CLIENT", "127.0.0.1", "keyway route add bull: shard-")
		k.operate(strings.Fields(k.crossings().Crossings[0].Pin)[1:]...)
	}, "mail", "parts")
	for _, each := range k.crossings().Crossings {
		expectEqual(t, each.Pin, "")
	}
}

func TestSymfonysTagAwareCache(t *testing.T) {
	t.Parallel()
	if exec.Command(testkit.Program(t, "php"), "-r", `new Redis(); require "Symfony/Component/Cache/autoload.php";`).Run() != nil {
		testkit.Missing(t, "php lacks phpredis or Symfony's cache")
	}
	overBothKinds(t, 4, func(t *testing.T, shards string) {
		k := startKeyway(t, shards)
		expectIn(t, run(t, exec.Command("php", "testdata/symfony_cache.php", forbidErrors(t, k.address))), "passed")
		k.expectNoMisplacedKey()
	})
}
