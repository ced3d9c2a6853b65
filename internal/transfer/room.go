package transfer

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"keyway/internal/resp"
)

// Only keys up to maxDumpedBytes are serialized for an estimate, and only dumpedKeys of a database.
const (
	maxDumpedBytes = 64 << 10
	dumpedKeys     = 200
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
		err := probeEach(ctx, "source", p.Sources, func(index int, c *session) error {
			fields, err := c.info()
			if ratios[index] = 1; err == nil && sampled {
				ratios[index], err = c.fileBytesPerByte(fields)
			}
			sizes[index] = int64(ratios[index] * float64(max(0, fields.number("used_memory")-fields.number("used_memory_startup"))))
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

// fileBytesPerByte estimates how much of a snapshot a byte of the server's memory makes.
// A key that is too large to try counts for all of its memory.
func (c *session) fileBytesPerByte(fields info) (float64, error) {
	var file, memory float64
	for _, database := range fields.databases(nil) {
		keys, _, err := c.sample(database)
		if err != nil {
			return 0, err
		}
		weight := float64(fields.count(database, "keys"))
		for _, key := range keys[:dumpedKeys] {
			usage, err := c.do("MEMORY", "USAGE", key.String(), "SAMPLES", strconv.Itoa(dumpedKeys))
			if err != nil {
				return 0, err
			}
			size := usage.Int
			if size <= maxDumpedBytes {
				dump, err := c.do("DUMP", key.String())
				if err != nil {
					return 0, err
				}
				size = int64(len(key.Text) + len(dump.Text))
			}
			file, memory = file+weight*float64(size), memory+weight*float64(usage.Int)
		}
	}
	return min(1, file/max(memory, 1)), nil
}
