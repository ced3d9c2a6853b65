package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"keyway/bench/internal/rig"
	"keyway/internal/redis/resp"
)

// attemptInterval passes between writes. Each has a connection of its own, so that none waits for an earlier one.
const attemptInterval = 10 * time.Millisecond

// timeOutage returns how long after its primary's fault a shard accepts a write.
func timeOutage(ctx context.Context, start func(context.Context, *rig.Rig) (*setup, error), cause func(*rig.Server) error) (time.Duration, error) {
	r, err := rig.New()
	if err != nil {
		return 0, err
	}
	defer r.Close()
	s, err := start(ctx, r)
	if err != nil {
		return 0, err
	}
	address, err := s.locate(ctx)
	if err == nil {
		_, err = rig.Ask(ctx, address, "INCR", "k")
	}
	if err != nil {
		return 0, err
	}
	time.Sleep(rand.N(time.Second)) // Anywhere in the watchers' cycles.
	began := time.Now()
	if err := cause(s.primary); err != nil {
		return 0, err
	}
	accepted := make(chan time.Duration, 1)
	for time.Since(began) < time.Minute && ctx.Err() == nil {
		select {
		case outage := <-accepted:
			return outage, nil
		case <-time.After(attemptInterval):
		}
		address, err := s.locate(ctx)
		if err != nil {
			return 0, err
		}
		go func() {
			if _, err := rig.Ask(ctx, address, "INCR", "k"); err == nil {
				select {
				case accepted <- time.Since(began):
				default:
				}
			}
		}()
	}
	return 0, errors.New("no write was accepted within a minute")
}

// switchOver returns the longest wait of a writer in each switchover. An error or a lost write fails it.
func (b *bench) switchOver(ctx context.Context, program, writeAck string) (pauses []time.Duration, err error) {
	r, err := rig.New()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	s, err := b.fleetOf(program, writeAck)(ctx, r)
	if err != nil {
		return nil, err
	}
	address, _ := s.locate(ctx)
	client, err := resp.Dial(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	var longest atomic.Int64
	failed := make(chan error, 1)
	go func() { failed <- count(client, &longest) }()
	for range b.switchovers {
		if err := s.awaitReplicas(ctx); err != nil {
			return nil, err
		}
		time.Sleep(100 * time.Millisecond)
		longest.Store(0)
		if err := rig.Run(ctx, b.keyway, "switchover", "a", "--admin", s.admin.Address); err != nil {
			return nil, err
		}
		select {
		case err := <-failed:
			return nil, err
		case <-time.After(200 * time.Millisecond):
			pauses = append(pauses, time.Duration(longest.Load()))
		}
	}
	return pauses, nil
}

// count writes every millisecond until something fails.
func count(client *resp.Client, longest *atomic.Int64) error {
	for want := int64(1); ; want++ {
		began := time.Now()
		if got, err := client.Do("INCR", "k"); err != nil || got.Int != want {
			return fmt.Errorf("write %d was answered with %q: %w", want, got.Raw, err)
		}
		longest.Store(max(longest.Load(), int64(time.Since(began))))
		time.Sleep(time.Millisecond)
	}
}
