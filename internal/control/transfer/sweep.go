package transfer

import (
	"context"
	"fmt"
	"strconv"

	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
)

// scanKeys keeps one step of a scan to about a millisecond of the server's time.
const scanKeys = 1000

// SweepOptions says what [Sweep] deletes.
type SweepOptions struct {
	// Keep reports whether the server owns a key.
	Keep func(key []byte) bool
	// Databases limits the sweep to some databases. nil means all.
	Databases []int
}

// Sweep deletes the keys that a server does not own, other than Keyway's own.
// One small batch is in flight at a time, so that other clients get their turn.
// No transfer may be writing to the server.
func Sweep(ctx context.Context, server Server, options SweepOptions) (deleted int64, err error) {
	c, err := server.Connect(ctx)
	if err != nil {
		return 0, fmt.Errorf("sweeping %v: %w", server, err)
	}
	defer c.Close()
	err = scan(c, options.Databases, func(keys []resp.Value) error {
		unlink := []string{"UNLINK"}
		for _, key := range keys {
			if !options.Keep(key.Text) && !fence.IsReserved(key.Text) {
				unlink = append(unlink, key.String())
			}
		}
		if len(unlink) == 1 {
			return nil
		}
		reply, err := c.Do(unlink...)
		deleted += reply.Int
		return err
	})
	if err != nil {
		return deleted, fmt.Errorf("sweeping %v: %w", server, causeOr(ctx, err))
	}
	return deleted, nil
}

// scan passes every key to visit, with the key's database selected.
func scan(c resp.Session, databases []int, visit func(keys []resp.Value) error) error {
	keyspace, err := c.Info("keyspace")
	if err != nil {
		return err
	}
	for _, database := range keyspace.Databases(databases) {
		if _, err := c.Do("SELECT", strconv.Itoa(database)); err != nil {
			return err
		}
		for cursor, done := "0", false; !done; done = cursor == "0" {
			page, err := c.Do("SCAN", cursor, "COUNT", strconv.Itoa(scanKeys))
			if err != nil {
				return err
			}
			if len(page.Elements) != 2 {
				return fmt.Errorf("SCAN answered %.40q", page.Raw)
			}
			if err := visit(page.Elements[1].Elements); err != nil {
				return err
			}
			cursor = page.Elements[0].String()
		}
	}
	return nil
}
