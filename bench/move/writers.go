package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"golang.org/x/sync/errgroup"

	"keyway/bench/internal/rig"
	"keyway/internal/redis/resp"
)

// A writer sends a batch each writeInterval, or as soon as the last is answered.
// Nearly every batch has a moving key, so any pause shows in full.
const (
	writeInterval = 2 * time.Millisecond
	writeBatch    = 16
	// margin is how long the writers run before the move, and after it.
	margin = 200 * time.Millisecond
)

// writer is a client that writes throughout a move.
type writer struct {
	command func(number int) []string
	written int
	longest time.Duration
}

func keyWriter(keys int) *writer {
	return &writer{command: func(int) []string { return []string{"SET", rig.Key(rand.IntN(keys)), rig.Value64} }}
}

// hashWriter adds a field with each command, so that a lost write shows in the
// hash's length, and overwrites another.
func hashWriter(key string, fields int) *writer {
	return &writer{command: func(number int) []string {
		return []string{"HSET", key, fieldName(fields + number), "new", fieldName(rand.IntN(fields)), "changed"}
	}}
}

func (w *writer) run(ctx context.Context, address string, stop <-chan struct{}) error {
	client, err := resp.Dial(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer client.Close()
	ticker := time.NewTicker(writeInterval)
	defer ticker.Stop()
	for {
		select {
		case <-stop:
			return nil
		case <-ticker.C:
		}
		began := time.Now()
		if err := rig.Pipeline(client, writeBatch, writeBatch, func(i int) []string { return w.command(w.written + i) }); err != nil {
			return err
		}
		w.written, w.longest = w.written+writeBatch, max(w.longest, time.Since(began))
	}
}

// underWrites runs move among writers, and returns the longest wait for a batch.
func underWrites(ctx context.Context, address string, writers []*writer, move func() error) (longest time.Duration, err error) {
	var group errgroup.Group
	stop := make(chan struct{})
	for _, w := range writers {
		group.Go(func() error { return w.run(ctx, address, stop) })
	}
	time.Sleep(margin)
	err = move()
	time.Sleep(margin)
	close(stop)
	err = errors.Join(err, group.Wait())
	for _, w := range writers {
		longest = max(longest, w.longest)
	}
	return longest, err
}
