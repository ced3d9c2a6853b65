// Package durable changes files and folders so that the change outlasts a power cut, and
// is never seen in part.
package durable

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Publish closes a draft and puts it at path. Whenever the machine stops, path has
// its old content or the whole of the new. A draft that fails is discarded.
func Publish(draft *os.File, path string) error {
	err := errors.Join(draft.Sync(), draft.Close())
	if err == nil {
		err = os.Rename(draft.Name(), path)
	}
	if err != nil {
		Discard(draft)
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// Replace writes content to an empty draft, and publishes it.
func Replace(draft *os.File, path string, content []byte) error {
	if _, err := draft.Write(content); err != nil {
		Discard(draft)
		return err
	}
	return Publish(draft, path)
}

// Discard closes and removes a draft.
func Discard(draft *os.File) {
	draft.Close()
	os.Remove(draft.Name())
}

// MkdirAll is [os.MkdirAll] with the new names on disk.
func MkdirAll(path string, mode fs.FileMode) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	parent := filepath.Dir(path)
	if err := MkdirAll(parent, mode); err != nil {
		return err
	}
	if err := os.MkdirAll(path, mode); err != nil {
		return err
	}
	return SyncDir(parent)
}

// SyncDir puts the names in a folder on disk.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
