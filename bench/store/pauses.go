package main

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"keyway/bench/internal/rig"
)

const (
	million = 1_000_000
	// aftermath is how long a server is watched for work that it has put off.
	aftermath = time.Second
)

// delays is how long a second client waited for its PINGs.
type delays struct{ p999, worst time.Duration }

func (b *bench) pauses(ctx context.Context) error {
	b.table.Row("delay to another client, ms\tRedis p99.9\tworst\tKeyway p99.9\tworst")
	for _, c := range []struct {
		name    string
		measure func(context.Context, *server) (delays, error)
	}{
		{"nothing else going on", whileIdle},
		{"growing to 5M keys", whileGrowing},
		{"replacing 2M keys with values of another size", whileReplacing},
		{"collecting garbage beside 2M keys", whileCollecting},
		{"3M keys through maxmemory 100mb", whileEvicting},
		{"UNLINK of a set of 1M members", whileUnlinking},
		{"1M keys expiring at once", whileExpiring},
	} {
		redis, store, err := onEach(ctx, b, func(s *server) (delays, error) { return c.measure(ctx, s) })
		if err != nil {
			return err
		}
		b.table.Row("%s\t%.1f\t%.1f\t%.1f\t%.1f", c.name,
			rig.Milliseconds(redis.p999), rig.Milliseconds(redis.worst), rig.Milliseconds(store.p999), rig.Milliseconds(store.worst))
	}
	return nil
}

func whileIdle(ctx context.Context, s *server) (delays, error) {
	return s.delaysDuring(ctx, func() error { return nil })
}

func whileGrowing(ctx context.Context, s *server) (delays, error) {
	return s.delaysDuring(ctx, func() error { return s.load(5*million, setKey) })
}

func whileReplacing(ctx context.Context, s *server) (delays, error) {
	if err := s.load(2*million, setKey); err != nil {
		return delays{}, err
	}
	return s.delaysDuring(ctx, func() error {
		return s.load(2*million, func(n int) []string { return []string{"SET", rig.Key(n), rig.Value64[:40]} })
	})
}

// whileCollecting makes a gigabyte of garbage, and so about twenty cycles of the collector.
// Its values are too long for the store to reuse, and each has another size than the last.
func whileCollecting(ctx context.Context, s *server) (delays, error) {
	const keys, writes = 1001, 200_000
	if err := s.load(2*million, setKey); err != nil {
		return delays{}, err
	}
	values := []string{strings.Repeat("v", 4000), strings.Repeat("v", 6000)}
	return s.delaysDuring(ctx, func() error {
		return s.load(writes, func(n int) []string { return []string{"SET", rig.Key(n % keys), values[n%len(values)]} })
	})
}

func whileEvicting(ctx context.Context, s *server) (delays, error) {
	if _, err := s.Do("CONFIG", "SET", "maxmemory", "100mb", "maxmemory-policy", "allkeys-lru"); err != nil {
		return delays{}, err
	}
	return s.delaysDuring(ctx, func() error { return s.load(3*million, setKey) })
}

func whileUnlinking(ctx context.Context, s *server) (delays, error) {
	if err := s.load(million, func(n int) []string { return []string{"SADD", "big", rig.Key(n)} }); err != nil {
		return delays{}, err
	}
	return s.delaysDuring(ctx, func() error {
		_, err := s.Do("UNLINK", "big")
		return err
	})
}

func whileExpiring(ctx context.Context, s *server) (delays, error) {
	const loadAllowance = 10 * time.Second
	deadline := time.Now().Add(loadAllowance)
	at := strconv.FormatInt(deadline.UnixMilli(), 10)
	if err := s.load(million, func(n int) []string { return append(setKey(n), "PXAT", at) }); err != nil {
		return delays{}, err
	}
	if time.Now().After(deadline) {
		return delays{}, errors.New("the keys expired before all were loaded")
	}
	time.Sleep(time.Until(deadline) - pollInterval)
	return s.delaysDuring(ctx, func() error {
		for ; ; time.Sleep(pollInterval) {
			if size, err := s.Do("DBSIZE"); err != nil || size.Int == 0 {
				return err
			}
		}
	})
}

// delaysDuring sends one PING after another while work runs, and for a while after.
func (s *server) delaysDuring(ctx context.Context, work func() error) (delays, error) {
	probe, err := s.dial(ctx)
	if err != nil {
		return delays{}, err
	}
	defer probe.Close()
	finished := make(chan error, 1)
	go func() {
		err := work()
		time.Sleep(aftermath)
		finished <- err
	}()
	var waits []time.Duration
	for len(finished) == 0 {
		start := time.Now()
		if _, err := probe.Do("PING"); err != nil {
			return delays{}, err
		}
		waits = append(waits, time.Since(start))
	}
	slices.Sort(waits)
	return delays{waits[len(waits)*999/1000], waits[len(waits)-1]}, <-finished
}
