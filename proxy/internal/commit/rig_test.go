package commit_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
	. "keyway/internal/testkit/proxytest"
	"keyway/proxy"
	"keyway/proxy/internal/ledger"
)

// The texts by which a tap tells a transaction's records.
const (
	anyRecord = `"serial":`
	anyMark   = `"applied":true`
)

// rig is a proxy over three shards, each behind a relay and a tap. In the commands that it
// sends, a, b and c stand for a key on each of them, and so do a2, b2 and c2.
type rig struct {
	*Fixture
	taps   []*tap
	direct []*testkit.Conn
	keys   map[string]string
}

func prepareRig(t *testing.T, kind ShardKind, options ...Option) *rig {
	t.Helper()
	r := &rig{keys: map[string]string{}}
	var own []string
	r.Fixture = Prepare(t, func(t testing.TB) string {
		own = append(own, kind(t))
		r.taps, r.direct = append(r.taps, newTap(t, own[len(own)-1])), append(r.direct, testkit.Dial(t, own[len(own)-1]))
		return r.taps[len(r.taps)-1].address
	}, slices.Concat([]Option{WithRelays, WithShards(3)}, options)...)
	r.Shards, r.Refresh = own, func(context.Context, string) error { return nil } // With that, links have names.
	return r
}

func startRig(t *testing.T, kind ShardKind, options ...Option) *rig {
	t.Helper()
	r := prepareRig(t, kind, options...)
	r.serve()
	return r
}

func (r *rig) serve(others ...proxy.Pool) {
	r.Serve(others...)
	for shard := range r.Config.Shards {
		name := string(rune('a' + shard))
		r.keys[name], r.keys[name+"2"] = r.KeyOn(shard, name+":"), r.KeyOn(shard, name+"2:")
	}
}

// another returns a second proxy over the same shards, which knows nothing of the first.
func (r *rig) another() *rig {
	other := *r
	other.Fixture = r.SecondProxy()
	return &other
}

func (r *rig) membership() proxy.Membership {
	m, err := r.Server.Membership(PoolName)
	if err != nil {
		r.T.Fatal(err)
	}
	return m
}

func (r *rig) words(line string) []string {
	words := Words(line)
	for i, word := range words {
		if key, named := r.keys[word]; named {
			words[i] = key
		}
	}
	return words
}

func (r *rig) expect(c *testkit.Conn, want, line string) {
	r.T.Helper()
	c.Expect(want, r.words(line)...)
}

func (r *rig) send(c *testkit.Conn, line string) *testkit.Conn {
	c.Send(r.words(line)...)
	return c
}

// begin sends a transaction, whose commands are parted by semicolons. The reply to EXEC is the next.
func (r *rig) begin(c *testkit.Conn, commands string) *testkit.Conn {
	r.T.Helper()
	c.Expect(OK, "MULTI")
	for line := range strings.SplitSeq(commands, ";") {
		r.expect(c, Queued, line)
	}
	return r.send(c, "EXEC")
}

func (r *rig) exec(c *testkit.Conn, commands string) resp.Value {
	r.T.Helper()
	return r.begin(c, commands).Receive()
}

func (r *rig) commit(c *testkit.Conn, commands string) {
	r.T.Helper()
	reply := r.exec(c, commands)
	if reply.Kind != resp.KindArray || reply.Null || slices.ContainsFunc(reply.Elements, func(v resp.Value) bool { return v.Err() != nil }) {
		r.T.Fatalf("%s: got %.300q", commands, reply.Raw)
	}
}

// expectValues wants some keys' values, with - for none, as soon as the proxy serves them.
func (r *rig) expectValues(c *testkit.Conn, keys, want string) {
	r.T.Helper()
	var reply resp.Value
	testkit.Eventually(r.T, "the keys are served", func() bool {
		reply = c.Do(r.words("MGET " + keys)...)
		return reply.Err() == nil
	})
	got := Texts(reply)
	for i, value := range reply.Elements {
		if value.Null {
			got[i] = "-"
		}
	}
	if !slices.Equal(got, Words(want)) {
		r.T.Fatalf("%s are %.100q, want %s", keys, got, want)
	}
}

// records returns the text of all that a shard has.
func (r *rig) records(shard int) (all string) {
	r.direct[shard].Do("SELECT", fmt.Sprint(r.Config.Database))
	for _, question := range ledger.Questions(r.Config.Database, "*") {
		if reply := r.direct[shard].Do(question...); len(reply.Elements) > 0 {
			all += string(reply.Raw)
		}
	}
	return all
}

func (r *rig) awaitRecord(shard int, text string) {
	r.T.Helper()
	testkit.Eventually(r.T, "the shard has "+text, func() bool { return strings.Contains(r.records(shard), text) })
}

func (r *rig) awaitNoRecords() {
	r.T.Helper()
	for shard := range r.direct {
		testkit.Eventually(r.T, "no record is left", func() bool { return r.records(shard) == "" })
	}
}

func (r *rig) awaitUnfinished(shards ...string) {
	r.T.Helper()
	testkit.Eventually(r.T, fmt.Sprint("the proxy waits for ", shards), func() bool {
		var waiting []string
		for _, each := range r.membership().Unfinished() {
			waiting = append(waiting, each.Waiting...)
		}
		return slices.Equal(waiting, shards)
	})
}

// awaitWaits returns once so many commands have had to wait for a claim.
func (r *rig) awaitWaits(count uint64) {
	r.T.Helper()
	testkit.Eventually(r.T, "commands wait", func() bool { return r.Stats().Transactions.CommandWaits >= count })
}

// loseShardAt takes a shard away when a point is reached.
func (r *rig) loseShardAt(shard int, at point, send func()) {
	r.T.Helper()
	x := r.taps[shard].stopAt(at)
	send()
	x.await()
	r.Relays[shard].Down()
	x.cut()
}

// fill leaves a shard without memory.
func (r *rig) fill(shard int) { r.direct[shard].Expect(OK, "CONFIG", "SET", "maxmemory", "1") }

func (r *rig) relieve(shard int) { r.direct[shard].Expect(OK, "CONFIG", "SET", "maxmemory", "0") }

// overBothKinds is [OverBothKinds] in parallel with other tests.
func overBothKinds(t *testing.T, test func(*testing.T, ShardKind)) {
	t.Parallel()
	OverBothKinds(t, test)
}

func (r *rig) reload() {
	if err := r.Server.Reload([]proxy.Pool{r.Pool()}); err != nil {
		r.T.Fatal(err)
	}
}
