package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"keyway/bench/internal/rig"
	"keyway/internal/redis/resp"
	"keyway/router"
)

const fillDepth = 1000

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

func (all shards) addresses() (addresses []string) {
	for _, s := range all {
		addresses = append(addresses, s.address)
	}
	return addresses
}

// shardName is the name that [rig.Rig.StartKeyway] gives.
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
			return rig.Pipeline(all[index].Client, len(keys), fillDepth, func(i int) []string { return []string{"SET", keys[i], rig.Value64} })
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
