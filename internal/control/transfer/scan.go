package transfer

import (
	"context"
	"fmt"

	"keyway/internal/redis/resp"
)

// Scan shows visit a server's keys, a page at a time, in some databases or for nil in
// all. As with SCAN, a key may come twice.
func Scan(ctx context.Context, server Server, databases []int, visit func(database int, keys []resp.Value) error) error {
	c, err := server.Connect(ctx)
	if err != nil {
		return fmt.Errorf("scanning %v: %w", server, err)
	}
	defer c.Close()
	keyspace, err := c.Info("keyspace")
	for _, database := range keyspace.Databases(databases) {
		if err == nil {
			err = scan(c, []int{database}, func(keys []resp.Value) error { return visit(database, keys) })
		}
	}
	if err != nil {
		return fmt.Errorf("scanning %v: %w", server, causeOr(ctx, err))
	}
	return nil
}
