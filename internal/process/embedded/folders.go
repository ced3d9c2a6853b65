package embedded

import (
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"keyway/internal/base/durable"
)

func (s *Shards) root() string { return filepath.Join(s.dataDir, "shards") }

func (s *Shards) folder(pool, shard string) string {
	return filepath.Join(s.root(), url.QueryEscape(pool)+"@"+url.QueryEscape(shard))
}

// Stored lists the shards that have a folder, by pool.
func (s *Shards) Stored() (map[string][]string, error) {
	folders, err := os.ReadDir(s.root())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	stored := map[string][]string{}
	for _, folder := range folders {
		first, second, found := strings.Cut(folder.Name(), "@")
		pool, poolErr := url.QueryUnescape(first)
		shard, shardErr := url.QueryUnescape(second)
		if found && poolErr == nil && shardErr == nil {
			stored[pool] = append(stored[pool], shard)
		}
	}
	return stored, nil
}

// Rename gives the folders of one pool to another. Neither may be running. After a crash
// midway, calling it again does the rest.
func (s *Shards) Rename(from, to string) error {
	stored, err := s.Stored()
	if err != nil || len(stored[from]) == 0 {
		return err
	}
	for _, shard := range stored[from] {
		if err := os.Rename(s.folder(from, shard), s.folder(to, shard)); err != nil {
			return err
		}
	}
	return durable.SyncDir(s.root())
}
