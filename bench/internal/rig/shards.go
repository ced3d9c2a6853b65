package rig

import (
	"context"
	"errors"
	"time"

	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
)

// StartShards runs redis-servers on the other core.
func (r *Rig) StartShards(ctx context.Context, count int) (shards Shards, err error) {
	for range count {
		shard, err := r.StartRedis(ctx, OtherCore)
		if err != nil {
			return nil, err
		}
		shards = append(shards, shard)
	}
	return shards, nil
}

// Shards are the servers behind a proxy.
type Shards []*Server

// Fill gives each shard all the keys, so that every read hits wherever a proxy looks. A Keyway must be
// running on the shards, since it would refuse so many misplaced keys on one that it has not labelled.
func (s Shards) Fill(ctx context.Context, keys, valueBytes int) error {
	if keys == 0 {
		return nil
	}
	for _, shard := range s {
		if err := shard.awaitLabel(ctx); err != nil {
			return err
		}
		if err := shard.Fill(ctx, keys, valueBytes); err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) awaitLabel(ctx context.Context) error {
	client, err := resp.Dial(ctx, "tcp", s.Address())
	if err != nil {
		return err
	}
	defer client.Close()
	return Await(ctx, s.Address()+" has a label", func() bool {
		_ = client.SetDeadline(time.Now().Add(askTimeout)) // The write reports a closed connection.
		marks, err := fence.Inspect(client)
		return err == nil && len(marks.Labels) > 0
	})
}

// Addresses is where they listen.
func (s Shards) Addresses() (addresses []string) {
	for _, shard := range s {
		addresses = append(addresses, shard.Address())
	}
	return addresses
}

// Stop kills them.
func (s Shards) Stop() {
	for _, shard := range s {
		shard.Stop()
	}
}

// CPUTime is the sum of theirs.
func (s Shards) CPUTime() (sum time.Duration, err error) {
	for _, shard := range s {
		used, clockErr := shard.CPUTime()
		sum, err = sum+used, errors.Join(err, clockErr)
	}
	return sum, err
}
