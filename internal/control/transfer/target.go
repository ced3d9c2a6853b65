package transfer

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"keyway/internal/redis/rdb"
	"keyway/internal/redis/resp"
)

// target watches a server for what would silently undo the links' writes. Its
// connection is never renewed, so an answer also proves that there was no restart.
type target struct {
	Target
	format        rdb.Version
	allowEviction bool
	evictedKeys   int64

	mutex sync.Mutex
	probe resp.Session
}

func (t *target) open(ctx context.Context) (err error) {
	var fields resp.Info
	if t.probe, err = t.Connect(ctx); err == nil {
		fields, err = t.probe.Info("server", "stats")
	}
	if err != nil {
		return fmt.Errorf("target %v: %w", t.Server, err)
	}
	t.format, t.evictedKeys = rdb.VersionOf(fields), fields.Number("evicted_keys")
	return nil
}

func (t *target) audit() error {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	fields, err := t.probe.Info("stats", "replication")
	switch {
	case err != nil:
		return t.lost(err)
	case fields["role"] != "master":
		return t.lost(errors.New("it has become a replica"))
	case fields.Number("evicted_keys") != t.evictedKeys && !t.allowEviction:
		return fmt.Errorf("target %v lacks the memory: it has evicted keys", t.Server)
	}
	return nil
}

func (t *target) lost(cause error) error {
	return restart(fmt.Errorf("target %v: %w", t.Server, cause))
}
