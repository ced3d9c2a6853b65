// Command move grows a pool from four shards to five, beside a Redis Cluster that
// redis-cli rebalances with the same keys.
//
//	go run ./bench/move [cluster] [store] [redis] [store-hash] [redis-hash]
//
// Keyway's time is that of `keyway shard add`, up to the deletion of the old
// copies, while clients write. The cluster has no clients. Every process may use
// both cores. It needs Linux, taskset, redis-server and redis-cli.
package main

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"time"

	"keyway/bench/internal/rig"
)

const firstShards = 4

// bench is one run of this program.
type bench struct {
	keys, hashFields, rounds int
	keyway, store            string // the programs
}

// result is what one move measured.
type result struct {
	took       time.Duration
	movedShare float64
	// longestPause is the longest that a client waited for a reply.
	longestPause time.Duration
}

// part is one line of the table.
type part struct {
	name, title string
	rounds      int
	measure     func(context.Context, *rig.Rig) (result, error)
}

func main() {
	var b bench
	flag.IntVar(&b.keys, "keys", 2_000_000, "keys, with values of 64 bytes")
	flag.IntVar(&b.hashFields, "fields", 5_000_000, "fields of the big hash")
	flag.IntVar(&b.rounds, "rounds", 3, "moves by Keyway, without the big hash, of which the median time and the worst pause are shown")
	rig.Main("bench/move", b.run)
}

func (b *bench) parts() []part {
	return []part{
		{"cluster", "redis-cli --cluster rebalance", 1, b.rebalance(defaultClusterPipeline)},
		{"cluster", "the same, --cluster-pipeline 1000", 1, b.rebalance(1000)},
		{"store", "Keyway on its store", b.rounds, b.addShard(b.store, 0)},
		{"redis", "Keyway on Redis", b.rounds, b.addShard("redis-server", 0)},
		{"store-hash", "Keyway on its store, with the big hash", 1, b.addShard(b.store, b.hashFields)},
		{"redis-hash", "Keyway on Redis, with the big hash", 1, b.addShard("redis-server", b.hashFields)},
	}
}

func (b *bench) run(ctx context.Context, programs *rig.Rig) (err error) {
	chosen := flag.Args()
	for _, name := range chosen {
		if !slices.ContainsFunc(b.parts(), func(p part) bool { return p.name == name }) {
			return fmt.Errorf("%q is not a part of this benchmark", name)
		}
	}
	if b.keyway, err = programs.Build(ctx, "keyway/cmd/proxy"); err != nil {
		return err
	}
	if b.store, err = programs.Build(ctx, "keyway/cmd/backend"); err != nil {
		return err
	}

	table := rig.NewTable()
	defer table.Flush()
	table.Row("%d keys, 4 -> 5 shards\tmoved\tseconds\tlongest pause, ms", b.keys)
	for _, p := range b.parts() {
		if len(chosen) > 0 && !slices.Contains(chosen, p.name) {
			continue
		}
		r, err := p.repeat(ctx)
		if err != nil {
			return fmt.Errorf("%s: %w", p.title, err)
		}
		pause := "-"
		if r.longestPause > 0 {
			pause = fmt.Sprintf("%.1f", rig.Milliseconds(r.longestPause))
		}
		table.Row("%s\t%.1f%%\t%.2f\t%s", p.title, 100*r.movedShare, r.took.Seconds(), pause)
	}
	return nil
}

// repeat gives each round fresh servers.
func (p part) repeat(ctx context.Context) (summary result, err error) {
	var results []result
	for range max(p.rounds, 1) {
		servers, err := rig.New()
		if err != nil {
			return summary, err
		}
		r, err := p.measure(ctx, servers)
		servers.Close()
		if err != nil {
			return summary, err
		}
		results = append(results, r)
		summary.movedShare, summary.longestPause = r.movedShare, max(summary.longestPause, r.longestPause)
	}
	summary.took = time.Duration(rig.Median(results, func(r result) float64 { return float64(r.took) }))
	return summary, nil
}
