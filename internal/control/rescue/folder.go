package rescue

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"keyway/internal/base/durable"
	"keyway/internal/redis/resp"
)

const (
	// Retention is how long a file is kept at least.
	Retention = 30 * 24 * time.Hour
	// abandonedAfter is how long after its last change a draft is taken for that of a proxy which died.
	abandonedAfter = time.Hour
	// reserveBytes stay free, for the pool's state and whatever else shares the disk.
	reserveBytes = 256 << 20
	// checkEveryBytes are written between looks at the free space.
	checkEveryBytes = 4 << 20

	commandsSuffix, snapshotSuffix, draftSuffix = ".aof", ".rdb", ".part"
)

// Folder holds the files of one pool.
type Folder struct {
	Path string
	// Reserve is the number of bytes that must stay free on its disk.
	Reserve int64
}

// FolderOf returns a pool's folder, which is inside the data folder whatever the pool is called.
func FolderOf(dataDir, pool string) Folder {
	return Folder{Path: filepath.Join(dataDir, "rescued", strings.ReplaceAll(url.PathEscape(pool), ".", "%2E")), Reserve: reserveBytes}
}

// Prepare makes the folder, deletes the files whose time is up, and says why no more can be saved, if so.
func (f Folder) Prepare() error {
	if err := durable.MkdirAll(f.Path, 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(f.Path)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		suffix, keep := filepath.Ext(entry.Name()), Retention
		if suffix == draftSuffix {
			keep = abandonedAfter
		}
		info, err := entry.Info()
		if err == nil && slices.Contains([]string{commandsSuffix, snapshotSuffix, draftSuffix}, suffix) && time.Since(info.ModTime()) > keep {
			_ = os.Remove(filepath.Join(f.Path, entry.Name())) // It only takes up room.
		}
	}
	return f.checkRoom()
}

// checkRoom passes a file system that tells no size, as some over the network do.
func (f Folder) checkRoom() error {
	var disk unix.Statfs_t
	if unix.Statfs(f.Path, &disk) == nil && disk.Blocks > 0 && disk.Bavail*uint64(disk.Bsize) < uint64(f.Reserve) {
		return fmt.Errorf("the disk of %s lacks the room, since %s must stay free", f.Path, resp.HumanBytes(f.Reserve))
	}
	return nil
}

// draft is a file that is being written, and stops short of filling the disk.
type draft struct {
	folder         Folder
	file           *os.File
	uncheckedBytes int
}

func (f Folder) newDraft() (*draft, error) {
	file, err := os.CreateTemp(f.Path, "*"+draftSuffix)
	return &draft{folder: f, file: file}, err
}

func (d *draft) Write(data []byte) (int, error) {
	if d.uncheckedBytes += len(data); d.uncheckedBytes >= checkEveryBytes {
		d.uncheckedBytes = 0
		if err := d.folder.checkRoom(); err != nil {
			return 0, err
		}
	}
	return d.file.Write(data)
}

// publish returns the absolute path, which is for somebody in another folder.
func (d *draft) publish(name, suffix string) (string, error) {
	path, err := filepath.Abs(filepath.Join(d.folder.Path, name+"-"+time.Now().UTC().Format("20060102T150405.000")+suffix))
	if err != nil {
		return "", err
	}
	return path, durable.Publish(d.file, path)
}

// discard does nothing to a draft that is published.
func (d *draft) discard() { durable.Discard(d.file) }
