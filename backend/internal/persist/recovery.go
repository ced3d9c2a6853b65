package persist

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"keyway/backend/internal/persist/aof"
	"keyway/backend/internal/persist/folder"
	"keyway/internal/redis/rdb"
)

// quietLoadBudget is how long the start keeps clients waiting for the data before
// it answers them with LOADING.
const quietLoadBudget = time.Second

// recovery is what the start has found in the folder. Nothing there is changed until
// all of it has loaded.
type recovery struct {
	manifest aof.Manifest
	// paths is the files to load: the manifest's, or else a single one.
	paths []string
	isLog bool

	origin               Origin
	wholeBytes, endBytes int64 // of the last file
}

// findFiles prefers the append-only file if that is on. If there is none yet it takes
// the snapshot, where Redis would start empty.
func (s *Storage) findFiles() (r recovery, err error) {
	storage := &s.Settings.Storage
	if storage.AppendOnly || len(storage.SaveRules) > 0 || isPresent(s.snapshotPath()) {
		if err := s.lockFolder(); err != nil {
			return r, err
		}
	}
	if storage.AppendOnly {
		if r.manifest, err = s.logPlace().ReadManifest(); err != nil {
			return r, err
		}
		for _, file := range r.manifest {
			r.paths = append(r.paths, s.logPlace().Path(file))
		}
		if single := filepath.Join(s.Settings.Dir, storage.LogName); r.paths == nil && isPresent(single) {
			r.paths = []string{single}
		}
	} else if isPresent(s.logPlace().Dir) {
		s.Logger.Warn("not loading the append-only file, since appendonly is no", "folder", s.logPlace().Dir)
	}
	if r.isLog = r.paths != nil; !r.isLog && isPresent(s.snapshotPath()) {
		r.paths = []string{s.snapshotPath()}
	}
	return r, nil
}

// isPresent leaves other faults than absence for the attempt to open the file.
func isPresent(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// Recover loads the files and opens the log, and then calls done, which may be at once.
func (s *Storage) Recover(done func(Origin, error)) {
	r := &s.recovery
	s.saving.savedAt, s.snapshots.timer = s.Clock.Unix(), s.Clock.NewTimer(s.advanceSnapshot)
	s.startLoading(quietLoadBudget, r.load, func(err error) {
		if err == nil {
			err = s.resumeFrom(r)
		}
		done(r.origin, err)
	})
}

func (r *recovery) load(l *loading) error {
	for _, path := range r.paths {
		if info, err := os.Stat(path); err == nil {
			l.totalBytes += info.Size()
		}
	}
	for index, path := range r.paths {
		err := r.loadFile(l, path)
		switch {
		case err != nil || r.wholeBytes == r.endBytes:
		case index < len(r.paths)-1:
			err = fmt.Errorf("at offset %d: the file is cut short, and is not the last", r.wholeBytes)
		case !l.storage.Settings.Storage.LoadsTornLog:
			err = fmt.Errorf("at offset %d: the file is cut short, and aof-load-truncated is no", r.wholeBytes)
		}
		if err != nil {
			return fmt.Errorf("cannot load %s: %w", path, err)
		}
	}
	return nil
}

func (r *recovery) loadFile(l *loading, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if r.isLog {
		r.endBytes = info.Size()
		r.wholeBytes, err = aof.Replay(yieldingReader{file, l}, r.endBytes, logPlayer{l.storage, l.storage.NewReplayer()})
		return err
	}
	r.origin, err = l.loadSnapshotFrom(file, info.Size())
	return err
}

// logPlayer implements [aof.Player].
type logPlayer struct {
	storage *Storage
	replay  func(args [][]byte) error
}

func (p logPlayer) LoadSnapshot(file *rdb.File) error {
	_, err := p.storage.loadSnapshot(file)
	return err
}

func (p logPlayer) Apply(args [][]byte) error { return p.replay(args) }

// resumeFrom follows a successful load.
func (s *Storage) resumeFrom(r *recovery) error {
	if r.paths != nil {
		s.Logger.Info("the data is loaded", "file", r.paths[len(r.paths)-1], "took", s.Clock.Read())
	}
	if s.folderLock != nil {
		folder.RemoveTemps(s.Settings.Dir)
	}
	s.saving.savedChanges = s.Keyspace.Changes()
	if s.Settings.Storage.AppendOnly {
		if err := s.openLog(r); err != nil {
			return fmt.Errorf("cannot open the append-only file: %w", err)
		}
	}
	return nil
}

func (s *Storage) openLog(r *recovery) (err error) {
	if r.wholeBytes < r.endBytes {
		path := r.paths[len(r.paths)-1]
		s.Logger.Warn("cutting off the unfinished end of the append-only file", "file", path, "offset", r.wholeBytes, "bytes", r.endBytes-r.wholeBytes)
		if err := os.Truncate(path, r.wholeBytes); err != nil {
			return err
		}
	}
	log, err := aof.New(s.logPlace(), r.manifest, s.Pacer.AddProcessors)
	if err != nil {
		return err
	}
	s.appendOnly.log = log
	if r.manifest != nil {
		return log.Continue()
	}
	return s.takeSnapshotNow(forRewrite)
}
