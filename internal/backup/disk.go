package backup

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"keyway/internal/resp"
)

const (
	// sampleKeys of each database say how much smaller data is in a file than in memory.
	sampleKeys = 32
	// A key above maxSampleBytes is not dumped, which would hold up the shard's clients.
	// It is taken to shrink by largeKeyShrinkage.
	maxSampleBytes    = 1 << 20
	largeKeyShrinkage = 4
	// sealBytes end the reply to DUMP, and are not in a file.
	sealBytes = 10
)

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
	err := p.askEachShard(ctx, func(_ int, s session) error {
		info, err := s.info()
		for index, database := range resp.InfoDatabases(info) {
			if err == nil && p.uses(index) {
				var sizeBytes int64
				sizeBytes, err = s.estimateFile(index, database.Keys, infoNumber(info, "used_memory_dataset"))
				total.Add(sizeBytes)
			}
		}
		if isRefusal(err) {
			return nil
		}
		return err
	})
	return total.Load(), err
}

// estimateFile scales a sample up by the database's keys or by the server's memory, whichever
// gives less: one large key in the sample would spoil the first, and other databases the second.
func (s session) estimateFile(database int, keys, datasetBytes int64) (int64, error) {
	if _, err := s.do("SELECT", strconv.Itoa(database)); err != nil {
		return 0, err
	}
	var fileBytes, memoryBytes int64
	for range sampleKeys {
		inFile, inMemory, err := s.sampleKey()
		if err != nil {
			return 0, err
		}
		fileBytes, memoryBytes = fileBytes+inFile, memoryBytes+inMemory
	}
	scale := min(float64(keys)/sampleKeys, float64(datasetBytes)/float64(max(memoryBytes, 1)))
	return int64(scale * float64(fileBytes)), nil
}

func (s session) sampleKey() (fileBytes, memoryBytes int64, err error) {
	key, err := s.do("RANDOMKEY")
	if err != nil || key.Null {
		return 0, 0, err
	}
	usage, err := s.do("MEMORY", "USAGE", key.String())
	if err != nil || usage.Int > maxSampleBytes {
		return usage.Int / largeKeyShrinkage, usage.Int, err
	}
	payload, err := s.do("DUMP", key.String())
	return int64(len(key.Text) + max(len(payload.Text)-sealBytes, 0)), usage.Int, err
}
