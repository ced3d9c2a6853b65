package main

import (
	"context"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"keyway/bench/internal/rig"
	"keyway/internal/redis/resp"
)

// The traffic is 20,000 commands a second, of which every tenth is a write.
const (
	batchCommands = 200
	batchInterval = 10 * time.Millisecond
)

// skew sends a part of all commands to some keys, and spreads the rest over all.
type skew struct {
	keys []int
	part float64
}

func (s *skew) pick() int {
	if rand.Float64() < s.part {
		return s.keys[rand.IntN(len(s.keys))]
	}
	return rand.IntN(keyCount)
}

type traffic struct {
	skew atomic.Pointer[skew]
	// errors counts the replies that are neither the value nor OK.
	errors atomic.Int64
	// stop returns the failure of the connection, if any.
	stop func() error
}

func startTraffic(ctx context.Context, client *resp.Client) *traffic {
	ctx, cancel := context.WithCancel(ctx)
	t, ended := new(traffic), make(chan error, 1)
	t.skew.Store(new(skew))
	t.stop = sync.OnceValue(func() error {
		cancel()
		return <-ended
	})
	go func() { ended <- t.send(ctx, client) }()
	return t
}

func (t *traffic) send(ctx context.Context, client *resp.Client) error {
	for pace := time.Tick(batchInterval); ctx.Err() == nil; <-pace {
		commands, skew := make([][]string, batchCommands), t.skew.Load()
		for i := range commands {
			if key := rig.Key(skew.pick()); i%10 == 0 {
				commands[i] = []string{"SET", key, rig.Value64}
			} else {
				commands[i] = []string{"GET", key}
			}
		}
		replies, err := client.Pipeline(commands...)
		if err != nil {
			return err
		}
		for _, reply := range replies {
			if text := reply.String(); text != rig.Value64 && text != "OK" {
				t.errors.Add(1)
			}
		}
	}
	return nil
}
