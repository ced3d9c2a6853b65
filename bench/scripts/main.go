// Command scripts measures a lock's release script, asynq and BullMQ, through Keyway over four
// redis-server shards and on one redis-server.
//
//	go run ./bench/scripts [-before PROGRAM] [lock] [asynq] [bullmq]
//
// It runs from the top of the checkout. Every process may use both cores, but in the lock's part.
// It needs Linux, redis-server, and Node with `npm ci` in test/testdata/node.
package main

import (
	"context"
	"flag"
	"slices"

	"keyway/bench/internal/rig"
)

const shardCount = 4

// bench is one run of this program.
type bench struct {
	rig.Table
	rig *rig.Rig
	// keyway is the program under test, and before an earlier build, if one is given.
	keyway, before string
	rounds         int
}

// side is one line of a table.
type side struct {
	name string
	// measure returns a rate.
	measure func(context.Context) (float64, error)
}

func main() {
	b := &bench{Table: rig.NewTable()}
	flag.IntVar(&b.rounds, "rounds", 5, "how often each side is measured")
	flag.StringVar(&b.before, "before", "", "an earlier `build` to compare with")
	rig.Main("bench/scripts", b.run)
}

func (b *bench) run(ctx context.Context, r *rig.Rig) (err error) {
	b.rig = r
	if b.keyway, err = r.Build(ctx, "keyway/cmd/proxy"); err != nil {
		return err
	}
	return b.RunParts(ctx, rig.Part{Name: "lock", Run: b.lock}, rig.Part{Name: "asynq", Run: b.asynq}, rig.Part{Name: "bullmq", Run: b.bullMQ})
}

// startPool gives a proxy shards of its own.
func (b *bench) startPool(ctx context.Context, k rig.Keyway) (rig.Proxy, error) {
	var addresses []string
	for range shardCount {
		shard, err := b.startRedis(ctx, k.BothCores)
		if err != nil {
			return rig.Proxy{}, err
		}
		addresses = append(addresses, shard.Address())
	}
	return b.rig.StartKeyway(ctx, k, addresses)
}

func (b *bench) startRedis(ctx context.Context, bothCores bool) (*rig.Server, error) {
	if !bothCores {
		return b.rig.StartRedis(ctx, rig.OtherCore)
	}
	port, err := rig.FreePort()
	if err != nil {
		return nil, err
	}
	return b.rig.StartOnBothCores(ctx, port, "redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "")
}

// poolSides has a side for the earlier build, if there is one, and one for this.
func (b *bench) poolSides(ctx context.Context, what string, bothCores bool, measure func(context.Context, *rig.Server) (float64, error)) (sides []side, err error) {
	for _, build := range [][2]string{{"before", b.before}, {"Keyway", b.keyway}} {
		if build[1] == "" {
			continue
		}
		proxy, err := b.startPool(ctx, rig.Keyway{Program: build[1], BothCores: bothCores})
		if err != nil {
			return nil, err
		}
		sides = append(sides, side{build[0] + what, func(ctx context.Context) (float64, error) { return measure(ctx, proxy.Server) }})
	}
	return sides, nil
}

// compare measures the sides in turn, and prints their medians.
func (b *bench) compare(ctx context.Context, title, unit string, sides []side) error {
	rates := make([][]float64, len(sides))
	for range b.rounds {
		for i, s := range sides {
			rate, err := s.measure(ctx)
			if err != nil {
				return err
			}
			rates[i] = append(rates[i], rate)
		}
	}
	median := func(of []float64) float64 { return rig.Median(of, func(rate float64) float64 { return rate }) }
	b.Row("%s\t%s\tof the first\tlowest\thighest", title, unit)
	for i, s := range sides {
		b.Row("%s\t%.0f\t%.2f\t%.0f\t%.0f", s.name, median(rates[i]), median(rates[i])/median(rates[0]), slices.Min(rates[i]), slices.Max(rates[i]))
	}
	return b.Flush()
}
