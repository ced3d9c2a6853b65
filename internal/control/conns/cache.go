package conns

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"keyway/internal/base/parallel"
	"keyway/internal/redis/resp"
)

const maxShardsAtOnce = 256

// Cache keeps a connection to each shard or address open, so that a cut-over dials none.
type Cache struct {
	Dial  func(ctx context.Context, shard string) (*resp.Client, error)
	mutex sync.Mutex
	idle  map[string]*resp.Client
}

// Each visits the shards side by side, and returns the first error.
func (c *Cache) Each(ctx context.Context, shards []string, visit func(shard string, client *resp.Client) error) error {
	return EachShard(shards, func(shard string) error {
		if err := c.Use(ctx, shard, visit); err != nil {
			return fmt.Errorf("shard %q: %w", shard, err)
		}
		return nil
	})
}

// EachShard visits shards side by side, and returns the first error.
func EachShard(shards []string, visit func(shard string) error) error {
	return parallel.Try(shards, maxShardsAtOnce, func(_ int, shard string) error { return visit(shard) })
}

// Use lends a connection, and keeps it afterwards unless visit fails.
func (c *Cache) Use(ctx context.Context, shard string, visit func(string, *resp.Client) error) (err error) {
	c.mutex.Lock()
	client := c.idle[shard]
	delete(c.idle, shard)
	c.mutex.Unlock()
	if client == nil {
		if client, err = c.Dial(ctx, shard); err != nil {
			return fmt.Errorf("unreachable: %w", err)
		}
	}
	if err := Within(ctx, client, func() error { return visit(shard, client) }); err != nil {
		client.Close()
		return err
	}
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.idle == nil {
		c.idle = map[string]*resp.Client{}
	}
	if other := c.idle[shard]; other != nil { // Two were in use at once.
		other.Close()
	}
	c.idle[shard] = client
	return nil
}

// KeepOnly closes the other idle connections.
func (c *Cache) KeepOnly(wanted []string) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	for name, client := range c.idle {
		if !slices.Contains(wanted, name) {
			client.Close()
			delete(c.idle, name)
		}
	}
}

// Close closes the idle connections. The cache dials again if it is used.
func (c *Cache) Close() { c.KeepOnly(nil) }
