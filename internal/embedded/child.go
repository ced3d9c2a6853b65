package embedded

import (
	"context"
	"encoding/gob"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"

	"keyway/backend"
	"keyway/conf"
)

// Serve is the child's side: it runs a store until ctx or the lifeline ends.
func Serve(ctx context.Context, lifeline io.Reader) error {
	var settings []string
	if err := gob.NewDecoder(lifeline).Decode(&settings); err != nil {
		return fmt.Errorf("only the proxy starts embedded shards: %w", err)
	}
	config, err := storeConfig(settings)
	if err != nil {
		return err
	}
	server, err := backend.New(config, slog.Default())
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var released atomic.Bool
	go func() {
		_, _ = io.Copy(io.Discard, lifeline) // However it ends, the parent is done with us.
		released.Store(true)
		cancel()
	}()
	socketDir := filepath.Dir(server.Addr().String())
	err = server.Serve(ctx)
	if released.Load() {
		os.Remove(socketDir) // A killed parent cannot.
	}
	return err
}

// Check reports whether the store would take a pool's settings.
func Check(pool conf.Pool) error {
	if _, err := storeConfig(poolSettings(pool)); err != nil {
		return fmt.Errorf("embedded shards' %w", err)
	}
	return nil
}

func storeConfig(settings []string) (backend.Config, error) {
	config := backend.DefaultConfig()
	for pair := range slices.Chunk(settings, 2) {
		if err := config.Set(pair[0], pair[len(pair)-1]); err != nil {
			return config, err
		}
	}
	return config, nil
}
