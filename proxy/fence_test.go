package proxy_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"keyway/internal/fence"
	"keyway/internal/resp"
	"keyway/router"
)

func withRefresh(refresh func(context.Context, *fixture) error) option {
	return func(f *fixture) {
		f.refresh = func(ctx context.Context, _ string) error { return refresh(ctx, f) }
	}
}

func (f *fixture) raiseFence(shard int, number uint64) {
	f.t.Helper()
	c, err := resp.Dial(context.Background(), "tcp", f.shards[shard])
	if err != nil {
		f.t.Fatal(err)
	}
	defer c.Close()
	if err := fence.Raise(c, poolName, number); err != nil {
		f.t.Fatal(err)
	}
}

func TestAProxyBehindTheFenceCannotWrite(t *testing.T) {
	t.Parallel()
	overBothKinds(t, func(t *testing.T, kind shardKind) {
		f := start(t, kind, withShards(1), withRefresh(func(context.Context, *fixture) error { return nil }))
		f.raiseFence(0, 3)
		f.raiseFence(0, 2) // A late call does not lower it.
		f.server.SetFence(poolName, 2)
		c := f.dial()
		expectError(t, c.Do("SET", "k", "v"), "another keyway has moved", "was not applied")
		f.dialShard(0).Expect(integer(0), "EXISTS", "k")
		f.server.SetFence(poolName, 3)
		c.Expect(ok, "SET", "k", "v")

		c.Expect("*0\r\n", "FUNCTION", "LIST")
		if dump := c.Do("FUNCTION", "DUMP").String(); strings.Contains(dump, "keyway") {
			t.Errorf("FUNCTION DUMP shows the fence: %q", dump)
		}
	})
}

func TestAWriteThatWaitedForTheFenceIsSentOnlyIfItsKeyHasStayed(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withShards(2), withLoops(1), withRefresh(func(ctx context.Context, f *fixture) error {
		spec := f.config.Routing
		spec.Routes = []router.Route{{Prefix: "moved", Shard: "s1"}}
		next, err := router.New(spec)
		if err != nil {
			return err
		}
		hold, err := f.server.Hold(poolName, func(key []byte) bool { return strings.HasPrefix(string(key), "moved") })
		if err != nil {
			return err
		}
		defer hold.Release()
		defer f.server.SetFence(poolName, 1)
		return errors.Join(hold.Drain(ctx), hold.Switch(next, f.config.Shards))
	}))
	moved, staying := f.keyOn(0, "moved"), f.keyOn(0, "staying")
	f.raiseFence(0, 1)
	expectError(t, f.dial().Do("SET", moved, "v"), "was not applied")
	f.dialShard(0).Expect(integer(0), "EXISTS", moved)

	f.server.SetFence(poolName, 0)
	f.dial().Expect(ok, "SET", staying, "v")
}

func TestAShardThatHasLostItsFenceIsUsedOnceControlHasAnswered(t *testing.T) {
	t.Parallel()
	var reachable atomic.Bool
	f := start(t, ownStore, withShards(1), withRefresh(func(context.Context, *fixture) error {
		if !reachable.Load() {
			return errors.New("etcd is away")
		}
		return nil
	}))
	f.server.SetFence(poolName, 5)
	expectError(t, f.dial().Do("SET", "k", "v"), "etcd is away", "was not applied")
	reachable.Store(true)
	f.dial().Expect(ok, "SET", "k", "v")
	reachable.Store(false)
	f.dialRESP3().Expect(bulk("v"), "GET", "k") // A new link finds the fence recorded again.
}

func TestStraysAreNeitherDrawnNorNotified(t *testing.T) {
	t.Parallel()
	f := start(t, ownStore, withShards(2))
	c, listener := f.dial(), f.dial()
	c.Expect(ok, "CONFIG", "SET", "notify-keyspace-events", "E$")
	listener.Do("SUBSCRIBE", "__keyevent@0__:set")
	owned := f.keyOn(0, "owned")
	f.dialShard(0).Expect(ok, "SET", f.keyOn(1, "stray"), "v")
	c.Expect(ok, "SET", owned, "v")
	if got := listener.Receive().Elements[2].String(); got != owned {
		t.Errorf("the first notification is about %q", got)
	}
	for range 20 {
		c.Expect(bulk(owned), "RANDOMKEY")
	}
}
