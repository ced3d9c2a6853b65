// Package persist keeps a store's data in Redis's files: the snapshot, and the append-only
// file, which is called the log here. It also takes the snapshots that replicas are sent.
//
// Everything runs on the store's event loop. Loading and snapshots work in slices between
// clients' turns, and only the writing and syncing of files happen on other goroutines.
package persist

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"

	"keyway/backend/internal/clock"
	"keyway/backend/internal/heap"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/persist/folder"
	"keyway/backend/internal/settings"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/script"
)

// Options is what a [Storage] needs of its store.
type Options struct {
	Settings *settings.Settings
	Keyspace *keyspace.Keyspace
	Scripts  *script.Engine
	Clock    *clock.Clock
	Logger   *slog.Logger
	Pacer    *heap.Pacer
	// IsStopRequested ends a load, and may be set by any goroutine.
	IsStopRequested *atomic.Bool
	// NewReplayer returns a function that runs the commands of one file of the log.
	NewReplayer func() func(args [][]byte) error
	// Origin is called as a snapshot begins, for its place in the replication stream.
	Origin func() Origin
	// OnSync is called when more of the log may have become durable.
	OnSync func()
}

// Storage is a store's files.
type Storage struct {
	Options
	// LoadedKeys counts the keys of the latest load.
	LoadedKeys int64
	// IsDataPartial is set when a load or a script has been cut short. Such data must not
	// replace any file.
	IsDataPartial bool

	folderLock *folder.Lock // or nil while no file is used
	recovery   recovery
	loading    *loading // or nil
	snapshots  snapshots
	saving     saving
	appendOnly appendOnly
}

// Open finds the files, and locks the folder if the store keeps any.
func Open(options Options) (*Storage, error) {
	s := &Storage{Options: options}
	var err error
	if s.recovery, err = s.findFiles(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close ends all work on the files, and unlocks the folder.
func (s *Storage) Close() {
	if s.loading != nil {
		s.loading.abandon()
	}
	s.abortSnapshot()
	if s.HasLog() {
		s.closeLog()
	}
	if s.folderLock != nil {
		s.folderLock.Release()
	}
}

// lockFolder comes before the first use of a file. A store that keeps none may
// share its folder.
func (s *Storage) lockFolder() (err error) {
	if s.folderLock == nil {
		s.folderLock, err = folder.Acquire(s.Settings.Dir)
	}
	return err
}

// NewSpoolFile returns a file that vanishes when it is closed. A store that keeps no
// files leaves its folder alone.
func (s *Storage) NewSpoolFile() (*os.File, error) {
	dir := s.Settings.Dir
	if s.folderLock == nil && dir == "." {
		dir = os.TempDir()
	}
	file, err := folder.CreateTemp(dir)
	if err == nil {
		os.Remove(file.Name())
	}
	return file, err
}

// Reconfigure does what new settings ask, before they are in force.
func (s *Storage) Reconfigure(wanted *settings.Storage) error {
	if len(wanted.SaveRules) > 0 {
		if err := s.lockFolder(); err != nil {
			return err
		}
	}
	if wanted.AppendOnly == s.Settings.Storage.AppendOnly {
		return nil
	}
	if s.IsLoading() {
		return errors.New("appendonly cannot change while the data is loading")
	}
	return s.switchLog(wanted.AppendOnly)
}

// Tick must be called each second. needsSync has the log synced whatever appendfsync says.
func (s *Storage) Tick(needsSync bool) {
	if !s.IsLoading() {
		s.applySaveRules()
		s.tickLog(needsSync)
	}
}

// WriteRefusal returns the reply to a write that could not be kept, or nil.
func (s *Storage) WriteRefusal() error {
	switch log := s.appendOnly.log; {
	case log != nil && log.Err() != nil:
		return reply.Errorf("MISCONF Errors writing to the AOF file: %v", log.Err())
	case s.isSaveFailing():
		return errSaveIsFailing
	}
	return nil
}

// Finish syncs the log, and saves a snapshot if asked to. It holds the loop up until
// both are done, and so is for a shutdown.
func (s *Storage) Finish(save bool) error {
	if !s.isDataWhole() {
		return nil
	}
	var logErr, saveErr error
	if log := s.appendOnly.log; log != nil {
		log.Sync()
		if !log.IsWhole() || log.Err() != nil {
			logErr = s.takeSnapshotNow(forRewrite)
		}
	}
	if save {
		saveErr = s.takeSnapshotNow(forSave)
	}
	if err := errors.Join(logErr, saveErr); err != nil {
		return fmt.Errorf("saving at shutdown: %w", err)
	}
	return nil
}
