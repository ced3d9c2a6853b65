package control

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"keyway/internal/parallel"
	"keyway/internal/resp"
)

const maxShardsAtOnce = 256

// links keeps a connection to each shard open, so that a cut-over dials none.
type links struct {
	dial  func(ctx context.Context, shard string) (*resp.Client, error)
	mutex sync.Mutex
	idle  map[string]*resp.Client
}

// each visits the shards side by side, and returns the first error.
func (l *links) each(ctx context.Context, shards []string, visit func(shard string, client *resp.Client) error) error {
	return eachShard(shards, func(shard string) error {
		if err := l.use(ctx, shard, visit); err != nil {
			return fmt.Errorf("shard %q: %w", shard, err)
		}
		return nil
	})
}

func eachShard(shards []string, visit func(shard string) error) error {
	return parallel.Try(shards, maxShardsAtOnce, func(_ int, shard string) error { return visit(shard) })
}

func (l *links) use(ctx context.Context, shard string, visit func(string, *resp.Client) error) (err error) {
	l.mutex.Lock()
	client := l.idle[shard]
	delete(l.idle, shard)
	l.mutex.Unlock()
	if client == nil {
		if client, err = l.dial(ctx, shard); err != nil {
			return fmt.Errorf("unreachable: %w", err)
		}
	}
	if err := within(ctx, client, func() error { return visit(shard, client) }); err != nil {
		client.Close()
		return err
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.idle == nil {
		l.idle = map[string]*resp.Client{}
	}
	l.idle[shard] = client
	return nil
}

func (l *links) keepOnly(wanted []string) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	for name, client := range l.idle {
		if !slices.Contains(wanted, name) {
			client.Close()
			delete(l.idle, name)
		}
	}
}

func (l *links) close() { l.keepOnly(nil) }
