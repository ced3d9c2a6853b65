package transfer

import (
	"context"
	"fmt"
	"strconv"

	"golang.org/x/time/rate"

	"keyway/hotkey"
	"keyway/internal/resp"
)

// scanKeys keeps one step of a scan to about a millisecond of the server's time.
const scanKeys = 1000

// SweepOptions says what [Sweep] deletes, and how fast.
type SweepOptions struct {
	// Keep reports whether the server owns a key.
	Keep func(key []byte) bool
	// Databases limits the sweep to some databases. nil means all.
	Databases []int
	// KeysPerSecond limits deletions. 0 leaves only the limit that one small batch
	// is in flight at a time, so that other clients get their turn.
	KeysPerSecond int
}

// Sweep deletes the keys that a server does not own, other than hot-key copies.
// No transfer may be writing to the server.
func Sweep(ctx context.Context, server Server, options SweepOptions) (deleted int64, err error) {
	c, err := server.connect(ctx)
	if err != nil {
		return 0, fmt.Errorf("sweeping %v: %w", server, err)
	}
	defer c.close()
	limiter := newLimiter(options.KeysPerSecond, scanKeys)
	err = c.scan(options.Databases, func(keys []resp.Value) error {
		unlink := []string{"UNLINK"}
		for _, key := range keys {
			if !options.Keep(key.Text) && !hotkey.IsCopy(key.Text) {
				unlink = append(unlink, key.String())
			}
		}
		if len(unlink) == 1 {
			return nil
		}
		if err := pace(ctx, limiter, len(unlink)-1); err != nil {
			return err
		}
		reply, err := c.do(unlink...)
		deleted += reply.Int
		return err
	})
	if err != nil {
		return deleted, fmt.Errorf("sweeping %v: %w", server, causeOr(ctx, err))
	}
	return deleted, nil
}

// scan passes every key to visit, with the key's database selected.
func (c *session) scan(databases []int, visit func(keys []resp.Value) error) error {
	keyspace, err := c.info("keyspace")
	if err != nil {
		return err
	}
	for _, database := range keyspace.databases(databases) {
		if _, err := c.do("SELECT", strconv.Itoa(database)); err != nil {
			return err
		}
		for cursor, done := "0", false; !done; done = cursor == "0" {
			page, err := c.do("SCAN", cursor, "COUNT", strconv.Itoa(scanKeys))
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

func newLimiter(perSecond, burst int) *rate.Limiter {
	if perSecond <= 0 {
		return rate.NewLimiter(rate.Inf, burst)
	}
	return rate.NewLimiter(rate.Limit(perSecond), min(burst, perSecond))
}

// pace is WaitN for any amount, even one above the limiter's burst.
func pace(ctx context.Context, limiter *rate.Limiter, amount int) error {
	for ; amount > 0; amount -= limiter.Burst() {
		if err := limiter.WaitN(ctx, min(amount, limiter.Burst())); err != nil {
			return err
		}
	}
	return nil
}

// causeOr prefers the reason that ctx ended to the I/O error that this provoked.
func causeOr(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
