package test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	policy "keyway/internal/control/balance"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

const skewedKeys = 6000

// skewedRead sends two thirds of the reads to the first quarter of the keys.
func skewedRead() []string {
	if rand.IntN(9) < 5 {
		return []string{"GET", fmt.Sprint("user:", rand.IntN(skewedKeys/4))}
	}
	return []string{"GET", fmt.Sprint("user:", rand.IntN(skewedKeys))}
}

// readSkewed sends about 2,000 reads a second, and fails on any that does not return the key's name.
func readSkewed(t *testing.T, k *keyway) (stop func()) {
	client, err := resp.Dial(t.Context(), "tcp", k.address)
	must(t, err)
	done := make(chan struct{})
	var reading sync.WaitGroup
	reading.Go(func() {
		defer client.Close()
		for pace := time.Tick(50 * time.Millisecond); ; {
			select {
			case <-done:
				return
			case <-pace:
			}
			commands := make([][]string, 100)
			for i := range commands {
				commands[i] = skewedRead()
			}
			replies, err := client.Pipeline(commands...)
			if err != nil || !slices.EqualFunc(commands, replies, func(command []string, reply resp.Value) bool { return reply.String() == command[1] }) {
				t.Errorf("the reads got %v: %v", replies, err)
				return
			}
		}
	})
	stop = sync.OnceFunc(func() {
		close(done)
		reading.Wait()
	})
	t.Cleanup(stop)
	return stop
}

// The traffic goes through the proxy that is not elected, and no hot keys are counted.
func TestASkewIsAdvisedOnAndThenEvenedOut(t *testing.T) {
	t.Parallel()
	testkit.Busy(t)
	shards, _ := stockShards(t, 4)
	pool := shards + ", timeout: 30s, hotkey: {mode: off}, strategy: range, numeric_id: true, " +
		"ranges: [{shard: a}, {from: 1500, shard: b}, {from: 3000, shard: c}, {from: 4500, shard: d}]"
	f := startFleet(t, 2, pool)
	elected, other := f.proxies[0], f.proxies[1]
	fill := []string{"MSET"}
	for i := range skewedKeys {
		fill = append(fill, fmt.Sprint("user:", i), fmt.Sprint("user:", i))
	}
	other.dial().Expect(ok, fill...)
	expectIn(t, other.operate("rebalance", "--advised"), "nothing needs to move")
	stop := readSkewed(t, other)
	await := func(verdict policy.Verdict, reason string) {
		t.Helper()
		pace := time.Tick(250 * time.Millisecond)
		testkit.Eventually(t, fmt.Sprintf("the verdict is %s: %s", verdict, reason), func() bool {
			<-pace
			status := other.pool().Balance
			return status.Verdict == verdict && strings.Contains(status.Reason, reason)
		})
	}

	await(policy.Advised, "shard a has 2.")
	expectIn(t, other.operate("status"), "balance (advise): advised: shard a", "keyway rebalance --advised")
	expectIn(t, other.operate("rebalance", "--advised", "--dry-run"), "of the pool moves")
	_, metrics := elected.get("/metrics")
	expectIn(t, metrics, `keyway_balance_verdict{pool="main",verdict="advised"} 1`, `keyway_balance_planned_busiest_ratio{pool="main"} 1.0`)

	elected.operate("failover", "freeze")
	for _, k := range f.proxies {
		k.write("keyway.yaml", fmt.Sprintf("etcd: [%q]\npools:\n  - {balance: auto, %s}\n", f.etcd.Addr, pool))
		k.operate("reload")
	}
	await(policy.Waiting, "frozen")
	expectEqual(t, other.pool().Epoch, 1)
	elected.operate("failover", "thaw")
	await(policy.Even, "")
	stop()

	before, c, total := other.pool(), other.dial(), 0
	for i := range skewedKeys {
		key, times := fmt.Sprint("user:", i), 1
		if i < skewedKeys/4 {
			times = 6
		}
		c.SendRaw(strings.Repeat(string(resp.AppendCommand(nil, "GET", key)), times))
		c.ExpectReplies(slices.Repeat([]string{bulk(key)}, times)...)
		total += times
	}
	after := other.pool()
	for i, shard := range after.Shards {
		ratio := 4 * float64(shard.Requests-before.Shards[i].Requests) / float64(total)
		if t.Logf("shard %s has %d keys, and %.2f times the mean", shard.Name, shard.Keys, ratio); ratio > 1.15 {
			t.Fail()
		}
	}
	var verdicts []policy.Verdict
	for _, decision := range after.Balance.Decisions {
		verdicts = append(verdicts, decision.Verdict)
	}
	expectEqual(t, fmt.Sprint(after.Epoch, verdicts), "2 [advised moving even]")
}
