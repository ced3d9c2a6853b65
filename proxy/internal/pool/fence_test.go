package pool_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	. "keyway/internal/testkit/proxytest"
	"keyway/router"
)

func withRefresh(refresh func(context.Context, *Fixture) error) Option {
	return func(f *Fixture) {
		f.Refresh = func(ctx context.Context, _ string) error { return refresh(ctx, f) }
	}
}

func raiseFence(f *Fixture, shard int, number uint64) {
	f.T.Helper()
	c, err := resp.Dial(context.Background(), "tcp", f.Shards[shard])
	if err != nil {
		f.T.Fatal(err)
	}
	defer c.Close()
	if err := fence.Raise(c, PoolName, number); err != nil {
		f.T.Fatal(err)
	}
}

func TestAProxyBehindTheFenceCannotWrite(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind, WithShards(1), withRefresh(func(context.Context, *Fixture) error { return nil }))
		raiseFence(f, 0, 3)
		raiseFence(f, 0, 2) // A late call does not lower it.
		f.Server.SetFence(PoolName, 2)
		c := f.Dial()
		ExpectError(t, c.Do("SET", "k", "v"), "another keyway has moved", "was not applied")
		f.DialShard(0).Expect(Integer(0), "EXISTS", "k")
		f.Server.SetFence(PoolName, 3)
		c.Expect(OK, "SET", "k", "v")

		c.ExpectError([]string{"FUNCTION", "LOAD", "#!lua name=keyway_fence_1\nredis.register_function('f', function() end)"}, "Keyway's own")
		c.Expect("*0\r\n", "FUNCTION", "LIST")
		if dump := c.Do("FUNCTION", "DUMP").String(); strings.Contains(dump, "keyway") {
			t.Errorf("FUNCTION DUMP shows the fence: %q", dump)
		}
	})
}

func TestAWriteThatWaitedForTheFenceIsSentOnlyIfItsKeyHasStayed(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithShards(2), WithLoops(1), withRefresh(func(ctx context.Context, f *Fixture) error {
		spec := f.Config.Routing
		spec.Routes = []router.Route{{Prefix: "moved", Shard: "s1"}}
		next, err := router.New(spec)
		if err != nil {
			return err
		}
		hold, err := f.Server.Hold(PoolName, func(key []byte) bool { return strings.HasPrefix(string(key), "moved") })
		if err != nil {
			return err
		}
		defer hold.Release()
		defer f.Server.SetFence(PoolName, 1)
		return errors.Join(hold.Drain(ctx), hold.Switch(next, f.Config.Shards))
	}))
	moved, staying := f.KeyOn(0, "moved"), f.KeyOn(0, "staying")
	raiseFence(f, 0, 1)
	ExpectError(t, f.Dial().Do("SET", moved, "v"), "was not applied")
	f.DialShard(0).Expect(Integer(0), "EXISTS", moved)

	f.Server.SetFence(PoolName, 0)
	f.Dial().Expect(OK, "SET", staying, "v")
}

func TestAShardThatHasLostItsFenceIsUsedOnceControlHasAnswered(t *testing.T) {
	t.Parallel()
	var reachable atomic.Bool
	f := Start(t, OwnStore, WithShards(1), withRefresh(func(context.Context, *Fixture) error {
		if !reachable.Load() {
			return errors.New("etcd is away")
		}
		return nil
	}))
	f.Server.SetFence(PoolName, 5)
	ExpectError(t, f.Dial().Do("SET", "k", "v"), "etcd is away", "was not applied")
	reachable.Store(true)
	f.Dial().Expect(OK, "SET", "k", "v")
	reachable.Store(false)
	f.DialRESP3().Expect(Bulk("v"), "GET", "k") // A new link finds the fence recorded again.
}

func TestStraysAreNeitherDrawnNorNotified(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithShards(2))
	c, listener := f.Dial(), f.Dial()
	c.Expect(OK, "CONFIG", "SET", "notify-keyspace-events", "E$")
	listener.Do("SUBSCRIBE", "__keyevent@0__:set")
	owned := f.KeyOn(0, "owned")
	f.DialShard(0).Expect(OK, "SET", f.KeyOn(1, "stray"), "v")
	c.Expect(OK, "SET", owned, "v")
	if got := listener.Receive().Elements[2].String(); got != owned {
		t.Errorf("the first notification is about %q", got)
	}
	for range 20 {
		c.Expect(Bulk(owned), "RANDOMKEY")
	}
}
