package main

import (
	"context"
	"fmt"

	"keyway/bench/internal/rig"
	"keyway/internal/redis/resp"
)

const (
	pipedKeys   = 5_000_000
	idleClients = 10_000
)

// memory starts a fresh proxy for each figure.
func (b *bench) memory(ctx context.Context) error {
	for _, measure := range []func(context.Context, *rig.Server, float64) error{measureIdleClients, measureBulkLoad} {
		if err := b.withContest(ctx, smallValues, func(c *contest) error { return measure(ctx, c.keyway.Server, b.scale) }); err != nil {
			return err
		}
	}
	return nil
}

func measureBulkLoad(ctx context.Context, keyway *rig.Server, scale float64) error {
	keys := int(pipedKeys * scale)
	if err := keyway.Fill(ctx, keys, smallValues.valueBytes); err != nil {
		return err
	}
	memory, err := keyway.Memory()
	fmt.Printf("redis-cli --pipe of %d keys: peak RSS %d MB\n", keys, memory.PeakBytes>>20)
	return err
}

// measureIdleClients has each client send a command first, as pooled connections have.
func measureIdleClients(ctx context.Context, keyway *rig.Server, scale float64) error {
	before, err := keyway.Memory()
	if err != nil {
		return err
	}
	clients := max(int(idleClients*scale), 1)
	for number := range clients {
		client, err := resp.Dial(ctx, "tcp", keyway.Address())
		if err != nil {
			return fmt.Errorf("client %d (is ulimit -n high enough?): %w", number, err)
		}
		defer client.Close()
		if _, err := client.Do("GET", rig.Key(number)); err != nil {
			return err
		}
	}
	after, err := keyway.Memory()
	each := (after.ResidentBytes - before.ResidentBytes) / int64(clients)
	fmt.Printf("%d idle clients: %d bytes of RSS each\n", clients, each)
	return err
}
