package main

import (
	"context"
	"fmt"
	"strconv"

	"keyway/bench/internal/rig"
	"keyway/router"
)

// addShard measures `keyway shard add` on shards that run program. With
// hashFields above 0, a hash of that size is among the keys that move.
func (b *bench) addShard(program string, hashFields int) func(context.Context, *rig.Rig) (result, error) {
	return func(ctx context.Context, r *rig.Rig) (outcome result, err error) {
		all, err := startShards(ctx, r, program, func() ([]string, error) { return nil, nil })
		if err != nil {
			return outcome, err
		}
		proxy, err := r.StartKeyway(ctx, rig.Keyway{Program: b.keyway, BothCores: true}, all[:firstShards].addresses())
		if err != nil {
			return outcome, err
		}
		if err := all.fill(b.keys); err != nil {
			return outcome, err
		}
		keys, writers, hash := b.keys, []*writer{keyWriter(b.keys)}, ""
		if hashFields > 0 {
			if hash, err = all.fillMovingHash(hashFields); err != nil {
				return outcome, err
			}
			keys, writers = keys+1, append(writers, hashWriter(hash, hashFields))
		}

		for _, s := range all { // A move refuses a direct client whose last command was a write.
			if _, err := s.Do("PING"); err != nil {
				return outcome, err
			}
		}
		outcome.longestPause, err = underWrites(ctx, proxy.Address(), writers, func() (err error) {
			outcome.took, err = rig.Timed(func() error {
				return rig.Run(ctx, b.keyway, "shard", "add", shardName(firstShards), all[firstShards].address, "--admin", proxy.Admin)
			})
			return err
		})
		if err == nil && hashFields > 0 {
			err = all[firstShards].expectFields(hash, hashFields+writers[1].written)
		}
		if err != nil {
			return outcome, err
		}
		outcome.movedShare, err = all.movedShare(keys)
		return outcome, err
	}
}

func fieldName(number int) string { return "field:" + strconv.Itoa(number) }

// fillMovingHash makes a hash under a key that the new shard will own.
func (all shards) fillMovingHash(fields int) (key string, err error) {
	before, err := firstPlacement()
	if err != nil {
		return "", err
	}
	after, err := before.AddShard(router.Shard{Name: shardName(firstShards)})
	if err != nil {
		return "", err
	}
	key = "hash"
	for number := 0; after.Shard([]byte(key)) != firstShards; number++ {
		key = fmt.Sprint("hash:", number)
	}
	const fieldsPerCommand = 100
	commands := (fields + fieldsPerCommand - 1) / fieldsPerCommand
	return key, rig.Pipeline(all[before.Shard([]byte(key))].Client, commands, fillDepth, func(i int) []string {
		args := []string{"HSET", key}
		for number := i * fieldsPerCommand; number < min((i+1)*fieldsPerCommand, fields); number++ {
			args = append(args, fieldName(number), rig.Value64[:16])
		}
		return args
	})
}

func (s shard) expectFields(hash string, want int) error {
	size, err := s.Do("HLEN", hash)
	if err == nil && size.Int != int64(want) {
		err = fmt.Errorf("the moved hash has %d fields, not %d", size.Int, want)
	}
	return err
}
