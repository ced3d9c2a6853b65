package misplaced_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"

	"keyway/internal/control/misplaced"
	"keyway/internal/control/state"
	"keyway/internal/control/transfer"
	"keyway/internal/testkit"
	"keyway/router"
)

// pair is two shards, of which "owner" owns every key, and "wrong" has the key k.
type pair struct {
	t       *testing.T
	servers map[string]*testkit.Redis
}

func newPair(t *testing.T) pair {
	t.Parallel()
	p := pair{t, map[string]*testkit.Redis{"owner": testkit.StartRedis(t), "wrong": testkit.StartRedis(t)}}
	p.on("wrong").Do("SET", "k", "1")
	return p
}

func (p pair) on(shard string) *testkit.Conn { return testkit.Dial(p.t, p.servers[shard].Addr) }

// rehome calls meanwhile whenever the owner is being secured.
func (p pair) rehome(meanwhile func() error) error {
	placement, err := router.New(router.Spec{
		Strategy: router.Range, Shards: []router.Shard{{Name: "owner", Weight: 1}, {Name: "wrong", Weight: 1}}, Ranges: []router.Interval{{Shard: "owner"}},
	})
	if err != nil {
		p.t.Fatal(err)
	}
	r := misplaced.Rehoming{
		Pool: misplaced.Pool{Record: state.Record{Placement: placement}, Server: func(shard string) transfer.Server {
			return transfer.Server{Name: shard, Dial: func(ctx context.Context) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, "tcp", p.servers[shard].Addr)
			}}
		}},
		SpoolDir: p.t.TempDir(), Progress: func(state.Progress) {},
		Secure: func(_ context.Context, shard string, isOwner bool) (runID string, err error) {
			if isOwner {
				err = meanwhile()
			}
			_, rest, _ := strings.Cut(p.on(shard).Do("INFO", "server").String(), "run_id:")
			return strings.Fields(rest)[0], err
		},
	}
	survey, err := r.Survey(p.t.Context(), false)
	if err == nil {
		_, err = r.Run(p.t.Context(), survey)
	}
	return err
}

func (p pair) expectFailure(err error, reason, left string) {
	p.t.Helper()
	if err == nil || !strings.Contains(err.Error(), reason) {
		p.t.Errorf("got %v, want %q", err, reason)
	}
	p.on("wrong").Expect("$1\r\n"+left+"\r\n", "GET", "k")
}

func TestAKeyStaysUntilItsOwnerIsSecuredAndGoesInTheNextRun(t *testing.T) {
	p := newPair(t)
	p.expectFailure(p.rehome(func() error { return errors.New("no disk") }), "no disk", "1")
	if err := p.rehome(func() error { return nil }); err != nil {
		t.Fatal(err)
	}
	p.on("wrong").Expect(":0\r\n", "DBSIZE")
	p.on("owner").Expect("*1\r\n$1\r\nk\r\n", "KEYS", "*")
}

func TestAKeyStaysIfItsOwnerRestarts(t *testing.T) {
	p := newPair(t)
	p.expectFailure(p.rehome(func() error {
		p.servers["owner"].Restart(t)
		return nil
	}), "restarted", "1")
}

func TestAKeyStaysIfItIsWrittenAfterItsCopy(t *testing.T) {
	p := newPair(t)
	p.expectFailure(p.rehome(func() error { return p.on("wrong").Do("INCR", "k").Err() }), "keeps being written", "2")
}
