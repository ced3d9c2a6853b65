package proxy_test

import (
	"strings"
	"testing"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
	"keyway/router"
)

func TestANeighbourEndsWhatClientsHaveBegunInOtherDatabases(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind, WithShards(1))
		selected, listening, queueing, plain := f.Dial(), f.DialRESP3(), f.Dial(), f.DialRESP3()
		selected.Expect(OK, "SELECT", "1")
		selected.Expect(OK, "SET", "theirs", "v")
		listening.Expect(OK, "CLIENT", "TRACKING", "ON", "BCAST")
		queueing.SendRaw("MULTI\r\nSELECT 1\r\nGET theirs\r\n")
		queueing.ExpectReplies(OK, Queued, Queued)

		f.Server.AddNeighbours(PoolName, []int{1})
		selected.ExpectClosed()
		listening.ExpectClosed()
		queueing.ExpectError(Words("EXEC"), "EXECABORT")
		plain.ExpectError(Words("CLIENT TRACKING ON BCAST"), "another pool")
		plain.Expect(OK, "CLIENT", "TRACKING", "ON")
	})
}

func TestARouteCarriesNoDatabaseIntoAPoolThatHasOne(t *testing.T) {
	t.Parallel()
	back := Prepare(t, OwnStore, WithShards(1), WithConfig(func(pool *conf.Pool) { pool.Name, pool.Database = "back", 1 }))
	f := Prepare(t, OwnStore, WithShards(1))
	f.Config.Routing.Routes = []router.Route{{Prefix: "b:", Pool: "back"}}
	f.Serve(back.Pool())
	c := f.Dial()
	c.Expect(OK, "SET", "b:k", "v")
	c.ExpectError(Words("MOVE b:k 2"), "one database")
	c.SendRaw("MULTI\r\nSELECT 2\r\nGET b:k\r\n")
	c.ExpectReplies(OK, Queued, Queued)
	c.ExpectError(Words("EXEC"), "one database")
	c.Expect(OK, "SELECT", "1")
	c.ExpectError(Words("GET b:k"), "one database")
	c.Expect(OK, "SET", "own", "v")
}

func TestCopiesOfHotKeysStayOutOfANeighboursDatabase(t *testing.T) {
	t.Parallel()
	f := Start(t, OwnStore, WithShards(2), WithHotKeys(OnlyPinned(hotkey.Split)), WithConfig(func(pool *conf.Pool) { pool.Neighbours = []int{15} }))
	f.Dial().Expect(OK, "SET", "k", "v")
	if f.Pin("k"); f.HotKey("k").Treatment != hotkey.Cached {
		t.Errorf("the key is %v", f.HotKey("k").Treatment)
	}
}

func TestAPoolHearsNoNotificationsFromANeighboursDatabase(t *testing.T) {
	t.Parallel()
	OverBothKinds(t, func(t *testing.T, kind ShardKind) {
		f := Start(t, kind, WithShards(1), WithConfig(func(pool *conf.Pool) { pool.Neighbours = []int{1} }))
		subscriber, direct := f.Dial(), f.DialShard(0)
		direct.Expect(OK, "CONFIG", "SET", "notify-keyspace-events", "KEA")
		subscriber.Do("PSUBSCRIBE", "__key*")
		testkit.Eventually(t, "the proxy listens", func() bool { return direct.Do("PUBSUB", "NUMPAT").Int > 0 })
		for _, line := range []string{"SELECT 1", "SET theirs v", "SELECT 0", "SET ours v"} {
			direct.Expect(OK, Words(line)...)
		}
		if first := subscriber.Receive().Raw; !strings.Contains(string(first), "__keyspace@0__:ours") {
			t.Errorf("it has heard %q", first)
		}
	})
}
