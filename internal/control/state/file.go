package state

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"sync"

	"keyway/conf"
	"keyway/internal/base/durable"
)

// fileStorage keeps the record of a proxy that works alone. The data folder's lock
// keeps other writers out, so the pool's view is always the newest.
type fileStorage struct {
	pool    *Pool
	writing sync.Mutex
}

func (*fileStorage) refresh(context.Context) error { return nil }

func (k *fileStorage) swap(_ context.Context, base View, next Record) (bool, error) {
	k.writing.Lock()
	defer k.writing.Unlock()
	if present, _ := k.pool.View(); present.Serial != base.Serial {
		return false, nil
	}
	if k.pool.path != "" {
		if err := k.pool.store.save(next, k.pool.path); err != nil {
			return false, err
		}
	}
	k.pool.publish(func(view *View) { view.Record = next })
	return true, nil
}

func (k *fileStorage) announce(self Member) {
	k.pool.publish(func(view *View) { view.Members = []Member{self} })
}

// InMemory returns the state of a pool that is its own truth: a twemproxy file's, or a Redis Cluster.
func InMemory(config conf.Pool, self Member) (*Pool, error) {
	record, err := Seed(config)
	pool := &Pool{view: View{Record: record, Members: []Member{self}}, changed: make(chan struct{}), self: self}
	pool.storage = &fileStorage{pool: pool}
	return pool, err
}

const recordSuffix = ".json"

func recordPath(dataDir, pool string) string {
	return filepath.Join(dataDir, folderName, url.PathEscape(pool)+recordSuffix)
}

func readRecord(path string) (Record, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return Record{}, err
	}
	return parseRecord(data, path)
}

func (r Record) write(path string) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err == nil {
		err = replaceFile(path, append(data, '\n'))
	}
	if err != nil {
		return fmt.Errorf("storing the placement: %w", err)
	}
	return nil
}

// replaceFile leaves the old contents or the new after a crash, and the new once it
// has returned. The folder's lock makes a fixed temporary name safe.
func replaceFile(path string, data []byte) error {
	temporary := path + ".new"
	file, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	return durable.Replace(file, path, data)
}
