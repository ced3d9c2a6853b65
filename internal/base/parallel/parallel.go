// Package parallel has what concurrent code shares: visiting a list side by side, and a sleep that can be cut short.
package parallel

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"
)

// Try visits every item, at most limit at a time, and returns the first error.
func Try[Item any](items []Item, limit int, visit func(index int, item Item) error) error {
	var group errgroup.Group
	group.SetLimit(limit)
	for index, item := range items {
		group.Go(func() error { return visit(index, item) })
	}
	return group.Wait()
}

// Each is [Try] for visits that cannot fail.
func Each[Item any](items []Item, limit int, visit func(index int, item Item)) {
	_ = Try(items, limit, func(index int, item Item) error {
		visit(index, item)
		return nil
	})
}

// UntilError is [Try] whose first error ends the context of the other visits.
func UntilError[Item any](ctx context.Context, items []Item, limit int, visit func(ctx context.Context, index int, item Item) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(limit)
	for index, item := range items {
		group.Go(func() error { return visit(ctx, index, item) })
	}
	return group.Wait()
}

// Sleep reports false if it was cut short by the end of ctx.
func Sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}
