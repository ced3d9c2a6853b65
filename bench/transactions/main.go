// Command transactions measures what a transaction across shards costs, beside the
// same one under a hash tag, over four redis-server shards.
//
//	go run ./bench/transactions [rate] [latency] [mset] [plain] [fleets]
//
// All proxies share one core, and the shards share the other with the clients.
// It needs Linux, two cores, redis-server and etcd.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"keyway/bench/internal/rig"
)

const (
	shardCount  = 4
	clientCount = 50
)

// bench is one run of this program.
type bench struct {
	rig.Table
	rig *rig.Rig
	// keyway is the program under test, and before an earlier build, if one is given.
	keyway, before string
	rounds, loops  int
	span           time.Duration
	profiles       string
}

func main() {
	b := &bench{Table: rig.NewTable()}
	flag.IntVar(&b.rounds, "rounds", 5, "how often each side is measured")
	flag.DurationVar(&b.span, "span", time.Second, "how long each measurement lasts")
	flag.IntVar(&b.loops, "loops", 1, "the event loops of each proxy; with more than one, the proxies use both cores")
	flag.StringVar(&b.profiles, "profiles", "", "after the rounds, write a CPU profile of each side's first proxy to this `folder`")
	flag.Func("keyway", "the `program` to measure (default: built from this checkout)", absolute(&b.keyway))
	flag.Func("before", "an earlier `build` to compare GET and SET with (default: the same one with cross_shard_writes: false)", absolute(&b.before))
	rig.Main("bench/transactions", b.run)
}

func absolute(path *string) func(string) error {
	return func(given string) (err error) {
		*path, err = filepath.Abs(given)
		return err
	}
}

func (b *bench) run(ctx context.Context, r *rig.Rig) (err error) {
	if b.rounds < 1 || b.loops < 1 || b.span <= 0 {
		return errors.New("-rounds, -span and -loops must be above zero")
	}
	b.rig = r
	if b.keyway == "" {
		if b.keyway, err = r.Build(ctx, "keyway/cmd/proxy"); err != nil {
			return err
		}
	}
	runtime.GOMAXPROCS(1)
	if err := rig.Pin(ctx, os.Getpid(), rig.OtherCore); err != nil {
		return err
	}
	return b.RunParts(ctx,
		rig.Part{Name: "rate", Run: b.rate}, rig.Part{Name: "latency", Run: b.latency}, rig.Part{Name: "mset", Run: b.mset},
		rig.Part{Name: "plain", Run: b.plain}, rig.Part{Name: "fleets", Run: b.fleets})
}

func (b *bench) rate(ctx context.Context) error {
	same, err := sameKeys()
	if err != nil {
		return err
	}
	lone, fleet, random := b.lone(), b.fleet(3), randomKeys()
	return b.compare(ctx, comparison{"MULTI, 50 clients", clientCount, 1, []side{
		{"one hash tag", lone, oneTag()},
		{"two random keys", lone, random},
		{"the same two keys", lone, same},
		{"two random keys, 3 proxies", fleet, random},
	}})
}

func (b *bench) latency(ctx context.Context) error {
	lone := b.lone()
	return b.compare(ctx, comparison{"MULTI, 1 client", 1, 1, []side{{"one hash tag", lone, oneTag()}, {"two random keys", lone, randomKeys()}}})
}

func (b *bench) mset(ctx context.Context) error {
	work := tenKeys()
	sides := []side{{"plain fan-out", b.withoutTransactions(), work}, {"atomic", b.lone(), work}}
	return b.compare(ctx, comparison{"MSET of 10 keys", clientCount, 1, sides}, comparison{"MSET of 10 keys, pipeline 16", clientCount, 16, sides})
}

// plain shows what commands that need no transaction pay for the feature.
func (b *bench) plain(ctx context.Context) error {
	name, before, now, work := "cross_shard_writes: false", b.withoutTransactions(), b.lone(), setAndGet()
	if b.before != "" {
		name, before.settings.Program = "before", b.before
	}
	sides := []side{{name, before, work}, {"with transactions", now, work}}
	return b.compare(ctx, comparison{"a SET and a GET", clientCount, 1, sides}, comparison{"a SET and a GET, 8 pairs at a time", clientCount, 8, sides})
}

// fleets shows how the cost grows with the number of proxies, all of which must agree to a claim.
func (b *bench) fleets(ctx context.Context) error {
	tagged, random := oneTag(), randomKeys()
	for _, size := range []int{1, 3, 8} {
		fleet, title := b.fleet(size), fmt.Sprintf("MULTI, fleet of %d", size)
		sides := []side{{"one hash tag", fleet, tagged}, {"two random keys", fleet, random}}
		if err := b.compare(ctx, comparison{title + ", 50 clients", clientCount, 1, sides}, comparison{title + ", 1 client", 1, 1, sides}); err != nil {
			return err
		}
	}
	return nil
}
