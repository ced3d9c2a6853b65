// Package folder is a store's data folder: its lock, and its temporary files.
package folder

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"keyway/internal/base/durable"
)

// The permissions of what a store creates.
const (
	DirMode  = 0o700
	FileMode = 0o600
)

// tempPattern names unfinished files. Redis's own start with "temp-" too.
const tempPattern = "temp-keyway-*"

// ErrInUse is wrapped by the error for a folder that another store has locked.
var ErrInUse = errors.New("in use by another store")

// Lock keeps other stores out of a folder.
type Lock struct{ dir *os.File }

// Acquire locks the folder itself, so that there is no file to go stale: the kernel
// releases the lock when the process ends, however it does.
func Acquire(path string) (*Lock, error) {
	dir, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		return &Lock{dir}, nil
	}
	dir.Close()
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fmt.Errorf("the folder %s is %w; stop that one, or choose another dir", path, ErrInUse)
	}
	return nil, fmt.Errorf("locking %s: %w", path, err)
}

// Release unlocks the folder, even if a child process has inherited the descriptor.
func (l *Lock) Release() {
	_ = unix.Flock(int(l.dir.Fd()), unix.LOCK_UN) // Closing is the second try.
	l.dir.Close()
}

// CreateTemp creates a file that is to be published or discarded.
func CreateTemp(dir string) (*os.File, error) { return os.CreateTemp(dir, tempPattern) }

// WriteFile publishes content at path.
func WriteFile(path string, content []byte) error {
	temp, err := CreateTemp(filepath.Dir(path))
	if err != nil {
		return err
	}
	return durable.Replace(temp, path, content)
}

// RemoveTemps removes what a crash has left in a locked folder. One that stays
// costs only space.
func RemoveTemps(dir string) {
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if isTemp, _ := filepath.Match(tempPattern, entry.Name()); isTemp {
			os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}
