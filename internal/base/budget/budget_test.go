package budget

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

const mb = 1 << 20

// clients are accounts on one goroutine, which note their eviction and stay open.
type clients struct {
	*Budget
	evicted []string
}

func (c *clients) holding(name string, bytes int) *Account {
	a := c.Open(func(evict func()) { evict() }, func(int) { c.evicted = append(c.evicted, name) })
	a.Add(bytes)
	return a
}

func (c *clients) expectEvicted(t *testing.T, want ...string) {
	t.Helper()
	if !slices.Equal(c.evicted, want) {
		t.Fatalf("%v were evicted, want %v", c.evicted, want)
	}
}

func TestTheGreediestGoesAndNoMoreThanMust(t *testing.T) {
	c := &clients{Budget: New(10 * mb)}
	large, small := c.holding("large", 6*mb), c.holding("small", 4*mb)
	c.expectEvicted(t)
	small.Add(mb)
	small.Add(mb) // What the first holds is as good as free.
	c.expectEvicted(t, "large")
	large.Close()
	large.Add(100 * mb) // A late reply counts for nothing.
	small.Add(5 * mb)
	c.expectEvicted(t, "large", "small")
	if small.Close(); c.Used() != 0 || len(c.evictable) != 0 {
		t.Errorf("%d bytes and %d accounts are left", c.Used(), len(c.evictable))
	}
}

func TestAStalledClientGoesBeforeALargerOneThatMoves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := &clients{Budget: New(10 * mb)}
		time.Sleep(time.Second)
		c.holding("stalled", 3*mb).AwaitPeer(true)
		c.holding("stalled but small", mb/2).AwaitPeer(true)
		moving := c.holding("moving", 6*mb)
		moving.AwaitPeer(true)
		time.Sleep(stalledAfter)
		moving.AwaitPeer(true)
		moving.Add(2 * mb)
		c.expectEvicted(t, "stalled")
	})
}

func TestSharedBytesCountOnceAndAllWhoKeepThemGo(t *testing.T) {
	c := &clients{Budget: New(10 * mb)}
	common, first, second := c.OpenCommon(), c.holding("first", 0), c.holding("second", 0)
	c.holding("bystander", mb)
	first.AddShared(10 * mb)
	second.AddShared(9 * mb)
	common.Add(9 * mb)
	c.expectEvicted(t)
	common.Add(mb)
	c.expectEvicted(t, "first")
	first.Close()
	common.Add(-10 * mb)
	second.Close()
	c.expectEvicted(t, "first", "second")
}

func TestSmallAndExemptAccountsAreNotCounted(t *testing.T) {
	c := &clients{Budget: New(mb)}
	c.holding("small", StepBytes-1)
	exempt := c.holding("exempt", 0)
	exempt.SetExempt(true)
	if exempt.Add(2 * mb); c.Used() != 0 || len(c.evictable) != 0 {
		t.Errorf("%d bytes and %d accounts are counted", c.Used(), len(c.evictable))
	}
	exempt.SetExempt(false)
	c.expectEvicted(t, "exempt")
}
