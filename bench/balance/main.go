// Command balance measures how soon `balance: auto` evens out a skew that shifts twice, and how
// much it moves for that. It needs Linux, two cores and redis-server.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"strings"

	"keyway/bench/internal/rig"
	"keyway/internal/control/admin"
	"keyway/internal/redis/resp"
	"keyway/router"
)

const (
	shardCount = 8
	keyCount   = 200_000
)

var (
	skews   = flag.Int("skews", 3, "how many shards are overloaded in turn")
	hotPart = flag.Float64("hot", 0.5, "the `part` of that shard's keys that take the extra reads")
)

// bench is the program under test, and the table being printed.
type bench struct {
	rig.Table
	rig    *rig.Rig
	keyway string
}

func main() { rig.Main("bench/balance", run) }

func run(ctx context.Context, r *rig.Rig) (err error) {
	if *hotPart < 0.01 || *hotPart > 1 {
		return fmt.Errorf("-hot %v is not from 0.01 to 1", *hotPart)
	}
	b := &bench{Table: rig.NewTable(), rig: r}
	if b.keyway, err = r.Build(ctx, "keyway/cmd/proxy"); err != nil {
		return err
	}
	ranges := []string{"{shard: s0}"}
	for i := 1; i < shardCount; i++ {
		ranges = append(ranges, fmt.Sprintf("{from: %q, shard: s%d}", rig.Key(i*keyCount/shardCount), i))
	}
	return b.RunParts(ctx,
		rig.Part{Name: "slot", Run: func(ctx context.Context) error { return b.measure(ctx, router.Slot) }},
		rig.Part{Name: "range", Run: func(ctx context.Context) error {
			return b.measure(ctx, router.Range, "ranges: ["+strings.Join(ranges, ", ")+"]")
		}})
}

func (b *bench) measure(ctx context.Context, strategy router.Strategy, settings ...string) error {
	shards, err := b.rig.StartShards(ctx, shardCount)
	if err != nil {
		return err
	}
	defer shards.Stop()
	settings = append(settings, "balance: auto", "strategy: "+strategy.String())
	proxy, err := b.rig.StartKeyway(ctx, rig.Keyway{Program: b.keyway, Pool: settings}, shards.Addresses())
	if err != nil {
		return err
	}
	defer proxy.Stop()
	client, err := resp.Dial(ctx, "tcp", proxy.Address())
	if err != nil {
		return err
	}
	defer client.Close()
	if err := rig.Pipeline(client, keyCount, 500, func(i int) []string { return []string{"SET", rig.Key(i), rig.Value64} }); err != nil {
		return err
	}

	p := &pool{admin: admin.Client{Address: proxy.Admin}, shards: shards, traffic: startTraffic(ctx, client)}
	b.Row("%v\tbusiest at first\twithin 15%% after\tbusiest after a minute\tmoves\tkeys moved\tof the least\tclient errors", strategy)
	for turn := range *skews {
		shard := 3 * turn % shardCount
		r, err := p.overload(ctx, shard)
		if err != nil {
			return errors.Join(err, p.traffic.stop())
		}
		b.Row("skew on s%d\t%.2f\t%s\t%.2f\t%d\t%d\t%.2f\t%d", shard, r.first, r.evenAfter, r.last, r.moves, r.moved, float64(r.moved)/r.least, r.errors)
	}
	return p.traffic.stop()
}
