package main

import (
	"context"
	"fmt"
	"time"

	"keyway/bench/internal/rig"
)

// limits offers far more than a limit allows, over two loops that share it.
func (b *bench) limits(ctx context.Context) error {
	const clients, loops = 8, 2
	b.Row("LIMIT\tACTION\tPIPELINE\tSERVED/S\tOFF BY")
	for _, c := range []struct{ rate, kilobytes, depth int }{{rate: 1000, depth: 1}, {rate: 50_000, depth: 16}, {kilobytes: 2048, depth: 16}} {
		for _, action := range []string{"delay", "reject"} {
			setting := fmt.Sprint("rate: ", c.rate)
			if c.rate == 0 {
				setting = fmt.Sprintf("bandwidth: %dkb", c.kilobytes)
			}
			rule := fmt.Sprintf("limits: [{name: all, %s, action: %s}]", setting, action)
			server, err := b.rig.StartKeyway(ctx, rig.Keyway{Program: b.keyway, Loops: loops, Pool: []string{rule}}, b.shards.Addresses())
			if err != nil {
				return err
			}
			served, err := flood(ctx, server.Address(), clients, c.depth, func() error {
				time.Sleep(b.span)
				return nil
			})
			if server.Stop(); err != nil {
				return err
			}
			got, want := served.requests, float64(c.rate)
			if c.rate == 0 {
				got, want = served.bytes/1024, float64(c.kilobytes)
			}
			b.Row("%s\t%s\t%d\t%.0f\t%+.1f%%", setting, action, c.depth, got, 100*(got/want-1))
		}
	}
	return nil
}
