package backup

import (
	"context"
	"fmt"
	"path/filepath"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"keyway/internal/control/transfer"
	"keyway/internal/redis/resp"
)

// largeKeyShrinkage is how much smaller a key that is too large to try is taken to be in a file.
const largeKeyShrinkage = 4

// nearestExisting returns a path, or its closest ancestor that exists, without links.
func nearestExisting(path string) string {
	for path, _ = filepath.Abs(path); ; path = filepath.Dir(path) {
		if resolved, err := filepath.EvalSymlinks(path); err == nil || path == filepath.Dir(path) {
			return resolved
		}
	}
}

// checkFreeSpace passes a file system that tells no size, as some over the network do.
func checkFreeSpace(dir string, neededBytes int64) error {
	var disk unix.Statfs_t
	isKnown := unix.Statfs(nearestExisting(dir), &disk) == nil && disk.Blocks > 0
	if free := disk.Bavail * uint64(disk.Bsize); isKnown && uint64(neededBytes) > free {
		return fmt.Errorf("the disk of %s lacks the room: about %s would be written, and %s is free",
			dir, resp.HumanBytes(neededBytes), resp.HumanBytes(int64(free)))
	}
	return nil
}

// estimateBackup returns about how large a backup would be. A shard that refuses
// the questions counts as empty.
func (p *Pool) estimateBackup(ctx context.Context) (int64, error) {
	var total atomic.Int64
	err := p.askEachShard(ctx, func(_ int, s resp.Session) error {
		info, err := s.Info()
		if err == nil {
			var sizeBytes int64
			sizeBytes, err = transfer.EstimateSnapshot(s, info, p.Databases, largeKeyShrinkage)
			total.Add(sizeBytes)
		}
		if resp.IsRefusal(err) {
			return nil
		}
		return err
	})
	return total.Load(), err
}
