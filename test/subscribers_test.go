package test

import (
	"testing"

	"keyway/internal/testkit"
)

func TestPublishCountsTheSubscribersOfTheWholeFleet(t *testing.T) {
	t.Parallel()
	pool, _ := stockShards(t, 2)
	f := startFleet(t, 2, pool)
	first, second := f.proxies[0].dial(), f.proxies[1].dial()
	first.Do("SUBSCRIBE", "news")
	second.Do("SUBSCRIBE", "news")
	second.Do("PSUBSCRIBE", "n*")

	f.join(f.etcd.Addr, pool)
	publisher := f.proxies[2].dial()
	awaitReceivers := func(want int64) {
		t.Helper()
		testkit.Eventually(t, "PUBLISH counts every subscriber", func() bool { return publisher.Do("PUBLISH", "news", "m").Int == want })
	}
	awaitReceivers(3)
	publisher.Expect("*2\r\n$4\r\nnews\r\n:2\r\n", "PUBSUB", "NUMSUB", "news")
	publisher.Expect("*1\r\n$4\r\nnews\r\n", "PUBSUB", "CHANNELS")
	publisher.Expect(":1\r\n", "PUBSUB", "NUMPAT")

	first.Close()
	awaitReceivers(2)
	f.proxies[1].Kill()
	awaitReceivers(0)
}
