package embedded

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"keyway/backend"
	"keyway/conf"
)

const (
	folderTimeout      = time.Minute
	folderPollInterval = 20 * time.Millisecond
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
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var released atomic.Bool
	go func() {
		_, _ = io.Copy(io.Discard, lifeline) // However it ends, the parent is done with us.
		released.Store(true)
		cancel()
	}()
	server, err := openStore(ctx, config)
	if err != nil {
		return err
	}
	socketDir := filepath.Dir(server.Addr().String())
	err = server.Serve(ctx)
	if released.Load() {
		os.Remove(socketDir) // A killed parent cannot.
	}
	return err
}

// openStore waits for the shard's folder. The children of a killed proxy outlive it
// while they sync their logs, and hold their folders until then.
func openStore(ctx context.Context, config backend.Config) (*backend.Server, error) {
	ctx, cancel := context.WithTimeout(ctx, folderTimeout)
	defer cancel()
	for isFirst := true; ; isFirst = false {
		server, err := backend.New(config, slog.Default())
		if !errors.Is(err, backend.ErrFolderInUse) || ctx.Err() != nil {
			return server, err
		}
		if isFirst {
			slog.Warn("waiting for an earlier run of this embedded shard to end", "timeout", folderTimeout)
		}
		time.Sleep(folderPollInterval)
	}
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
