package misplaced

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"keyway/internal/control/transfer"
	"keyway/internal/redis/resp"
)

const (
	// maxPipelined keeps a shard from its other clients for about a millisecond.
	maxPipelined = 512
)

// key is a key's name in its database.
type key struct {
	database int
	name     string
}

// shards are connections that are made when first needed, and end with a context.
type shards struct {
	ctx     context.Context
	cancel  context.CancelFunc
	server  func(shard string) transfer.Server
	clients map[string]resp.Session
}

func (p Pool) connect(ctx context.Context) *shards {
	s := &shards{server: p.Server, clients: map[string]resp.Session{}}
	s.ctx, s.cancel = context.WithCancel(ctx)
	return s
}

func (s *shards) close() { s.cancel() }

// pipeline returns a reply for each command. An error reply is a value.
func (s *shards) pipeline(shard string, commands ...[]string) (replies []resp.Value, err error) {
	if s.clients[shard].Client == nil {
		s.clients[shard], err = s.server(shard).Connect(s.ctx)
	}
	if err == nil {
		replies, err = s.clients[shard].Pipeline(commands...)
	}
	if err != nil {
		return nil, fmt.Errorf("shard %q: %w", shard, err)
	}
	return replies, nil
}

func (s *shards) do(shard string, args ...string) (resp.Value, error) {
	replies, err := s.pipeline(shard, args)
	if err != nil {
		return resp.Value{}, err
	}
	return replies[0], refusalOf(shard, args[0], replies[0])
}

func refusalOf(shard, command string, reply resp.Value) error {
	if err := reply.Err(); err != nil {
		return fmt.Errorf("shard %q: %s: %w", shard, command, err)
	}
	return nil
}

// each runs a command on every key, in that key's database, and returns the replies in
// their order. An error reply is a value.
func (s *shards) each(shard string, keys []key, command func(name string) []string) ([]resp.Value, error) {
	replies, byDatabase := make([]resp.Value, len(keys)), map[int][]int{}
	for index, k := range keys {
		byDatabase[k.database] = append(byDatabase[k.database], index)
	}
	for _, database := range slices.Sorted(maps.Keys(byDatabase)) {
		if _, err := s.do(shard, "SELECT", strconv.Itoa(database)); err != nil {
			return nil, err
		}
		for indexes := range slices.Chunk(byDatabase[database], maxPipelined) {
			var commands [][]string
			for _, index := range indexes {
				commands = append(commands, command(keys[index].name))
			}
			answered, err := s.pipeline(shard, commands...)
			if err != nil {
				return nil, err
			}
			for i, index := range indexes {
				replies[index] = answered[i]
			}
		}
	}
	return replies, nil
}

// all is each for a command that ends with the key's name and a suffix, and must succeed.
func (s *shards) all(shard string, keys []key, suffix string, command ...string) ([]resp.Value, error) {
	replies, err := s.each(shard, keys, func(name string) []string { return append(slices.Clip(command), name+suffix) })
	for _, reply := range replies {
		if err := refusalOf(shard, command[0], reply); err != nil {
			return nil, err
		}
	}
	return replies, err
}
