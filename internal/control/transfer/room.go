package transfer

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"keyway/internal/redis/resp"
)

const (
	// dumpedKeys of each database say how much smaller data is in a file than in memory.
	dumpedKeys = 32
	// A key above maxDumpedBytes is not dumped, which would hold up the server's clients.
	maxDumpedBytes = 1 << 20
	// dumpTrailerBytes end the reply to DUMP, and are not in a file.
	dumpTrailerBytes = 10
)

// CheckDisk refuses a plan whose spool has no room for the snapshots that are taken at
// one time. loggedBytes is the memory of the moving keys that will be written to the same disk.
func CheckDisk(ctx context.Context, plan Plan, loggedBytes int64) error {
	dir := cmp.Or(plan.SpoolDir, os.TempDir())
	free, err := freeBytes(dir)
	if err != nil {
		return fmt.Errorf("snapshots cannot be spooled in %s: %w", dir, err)
	}
	return plan.checkRoom(ctx, dir, free, loggedBytes)
}

// freeBytes also finds out whether files can be made in a folder.
func freeBytes(dir string) (int64, error) {
	file, err := os.CreateTemp(dir, "keyway-spool-")
	if err != nil {
		return 0, err
	}
	defer file.Close()
	var disk unix.Statfs_t
	err = cmp.Or(os.Remove(file.Name()), unix.Fstatfs(int(file.Fd()), &disk))
	return int64(disk.Bavail) * int64(disk.Bsize), err //nolint:unconvert // The types differ between systems.
}

// checkRoom goes by the sources' memory, and takes samples only if that would not fit.
func (p *Plan) checkRoom(ctx context.Context, dir string, free, loggedBytes int64) error {
	var needed int64
	for _, sampled := range []bool{false, true} {
		sizes, ratios := make([]int64, len(p.Sources)), make([]float64, len(p.Sources))
		err := probeEach(ctx, "source", p.Sources, func(index int, c resp.Session) error {
			fields, err := c.Info()
			memory := max(1, fields.Number("used_memory")-fields.Number("used_memory_startup"))
			if sizes[index] = memory; err == nil && sampled {
				sizes[index], err = EstimateSnapshot(c, fields, nil, 1)
			}
			ratios[index] = min(1, float64(sizes[index])/float64(memory))
			return err
		})
		if err != nil {
			return err
		}
		slices.Sort(sizes)
		needed = int64(slices.Max(ratios) * float64(loggedBytes))
		for _, size := range sizes[len(sizes)-(len(sizes)+snapshotWaves-1)/snapshotWaves:] {
			needed += size
		}
		if needed <= free {
			return nil
		}
	}
	return fmt.Errorf("the disk of %s has %s free, and the copy needs about %s there; enlarge it, or give data_dir a larger one",
		dir, resp.HumanBytes(free), resp.HumanBytes(needed))
}

// EstimateSnapshot returns about how many bytes some of a server's databases, or nil for all,
// take in a file. A key that is too large to try counts for its memory divided by shrinkage.
//
// It scales a sample up by the database's keys or by the server's memory, whichever gives
// less: one large key in the sample would spoil the first, and other databases the second.
func EstimateSnapshot(c resp.Session, info resp.Info, databases []int, shrinkage int64) (total int64, err error) {
	for _, database := range info.Databases(databases) {
		if _, err := c.Do("SELECT", strconv.Itoa(database)); err != nil {
			return total, err
		}
		var fileBytes, memoryBytes int64
		for range dumpedKeys {
			inFile, inMemory, err := measureRandomKey(c, shrinkage)
			if err != nil {
				return total, err
			}
			fileBytes, memoryBytes = fileBytes+inFile, memoryBytes+inMemory
		}
		byKeys, byMemory := float64(info.Count(database, "keys"))/dumpedKeys, float64(info.Number("used_memory_dataset"))/float64(max(memoryBytes, 1))
		total += int64(min(byKeys, byMemory) * float64(fileBytes))
	}
	return total, nil
}

func measureRandomKey(c resp.Session, shrinkage int64) (fileBytes, memoryBytes int64, err error) {
	key, err := c.Do("RANDOMKEY")
	if err != nil || key.Null {
		return 0, 0, err
	}
	usage, err := c.Do("MEMORY", "USAGE", key.String(), "SAMPLES", "200")
	if err != nil || usage.Int > maxDumpedBytes {
		return usage.Int / shrinkage, usage.Int, err
	}
	payload, err := c.Do("DUMP", key.String())
	return int64(len(key.Text) + max(len(payload.Text)-dumpTrailerBytes, 0)), usage.Int, err
}
