package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"golang.org/x/sync/errgroup"

	"keyway/bench/internal/rig"
	"keyway/internal/resp"
	"keyway/router"
)

const value64 = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"

// shard is a server without persistence, and a connection to it.
type shard struct {
	*resp.Client
	address string
}

type shards []shard

// startShards starts the first shards and the one to be added.
func startShards(ctx context.Context, r *rig.Rig, program string, settings func() ([]string, error)) (all shards, err error) {
	for range firstShards + 1 {
		port, portErr := rig.FreePort()
		more, settingsErr := settings()
		dir := filepath.Join(r.Dir, port)
		if err := errors.Join(portErr, settingsErr, os.Mkdir(dir, 0o700)); err != nil {
			return nil, err
		}
		server, err := r.StartOnBothCores(ctx, port, append([]string{program, "--bind", "127.0.0.1", "--port", port, "--save", "", "--dir", dir}, more...)...)
		if err != nil {
			return nil, err
		}
		client, err := resp.Dial(ctx, "tcp", server.Address())
		if err != nil {
			return nil, err
		}
		all = append(all, shard{client, server.Address()})
	}
	return all, nil
}

func shardName(index int) string { return fmt.Sprint("s", index) }

// firstPlacement gives each shard a quarter of the slots, as redis-cli does too.
func firstPlacement() (*router.Placement, error) {
	var spec router.Spec
	for index := range firstShards {
		spec.Shards = append(spec.Shards, router.Shard{Name: shardName(index)})
	}
	return router.New(spec)
}

// fill writes each key straight to its owner.
func (all shards) fill(keys int) error {
	placement, err := firstPlacement()
	if err != nil {
		return err
	}
	owned := make([][]string, firstShards)
	for number := range keys {
		key := rig.Key(number)
		owner := placement.Shard([]byte(key))
		owned[owner] = append(owned[owner], key)
	}
	var group errgroup.Group
	for index, keys := range owned {
		group.Go(func() error {
			return pipeline(all[index].Client, len(keys), func(i int) []string { return []string{"SET", keys[i], value64} })
		})
	}
	return group.Wait()
}

// movedShare is the last shard's part of the keys. It fails if a key was lost or left behind.
func (all shards) movedShare(keys int) (float64, error) {
	var total, last int64
	for _, s := range all {
		size, err := s.Do("DBSIZE")
		if err != nil {
			return 0, err
		}
		total, last = total+size.Int, size.Int
	}
	if total != int64(keys) {
		return 0, fmt.Errorf("the shards hold %d keys, not %d", total, keys)
	}
	return float64(last) / float64(total), nil
}

// pipeline sends commands in batches. Any error reply fails it.
func pipeline(client *resp.Client, count int, command func(i int) []string) error {
	const batch = 1000
	var requests []byte
	for first := 0; first < count; first += batch {
		size := min(batch, count-first)
		requests = requests[:0]
		for i := range size {
			requests = resp.AppendCommand(requests, command(first+i)...)
		}
		if _, err := client.Write(requests); err != nil {
			return err
		}
		for range size {
			if reply, err := client.Receive(); err != nil || reply.Err() != nil {
				return errors.Join(err, reply.Err())
			}
		}
	}
	return nil
}

// timed runs a program to its end, and returns the seconds that it took.
func timed(ctx context.Context, program string, args ...string) (float64, error) {
	began := time.Now()
	if output, err := exec.CommandContext(ctx, program, args...).CombinedOutput(); err != nil {
		return 0, fmt.Errorf("%s: %w\n%s", program, err, output)
	}
	return time.Since(began).Seconds(), nil
}
