package backend

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"keyway/backend/internal/aof"
	"keyway/backend/internal/folder"
	"keyway/backend/internal/history"
	"keyway/backend/internal/keyspace"
	"keyway/internal/rdb"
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

	origin               lineage
	wholeBytes, endBytes int64 // of the last file
}

// findFiles prefers the append-only file if that is on. If there is none yet it takes
// the snapshot, where Redis would start empty.
func (s *Server) findFiles() (r recovery, err error) {
	storage := &s.settings.Storage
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
		if single := filepath.Join(s.settings.Dir, storage.LogName); r.paths == nil && isPresent(single) {
			r.paths = []string{single}
		}
	} else if isPresent(s.logPlace().Dir) {
		s.logger.Warn("not loading the append-only file, since appendonly is no", "folder", s.logPlace().Dir)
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

func (s *Server) startRecovery(r recovery) {
	// A replica is one from the start, lest a monitor take it for a second primary.
	if primary := s.settings.Replication.Primary; primary.Host != "" {
		s.follow(primary)
		s.replication.upstream.retry.Stop()
	}
	s.startLoading(quietLoadBudget, r.load, func(err error) {
		if err == nil {
			err = s.resumeFrom(&r)
		}
		if err != nil {
			s.halt(err)
		}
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
		case !l.server.settings.Storage.LoadsTornLog:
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
		r.wholeBytes, err = aof.Replay(paced{file, l}, r.endBytes, logPlayer{l.server.newReplayer(0)})
		return err
	}
	r.origin, err = l.loadSnapshotFrom(file, info.Size())
	return err
}

// logPlayer implements [aof.Player].
type logPlayer struct{ *client }

func (p logPlayer) LoadSnapshot(file *rdb.File) error {
	_, err := p.server.loadSnapshot(file)
	return err
}

func (p logPlayer) Apply(args [][]byte) error { return p.replay(args) }

// resumeFrom follows a successful load: it opens the log, and takes up replication
// where the files left it.
func (s *Server) resumeFrom(r *recovery) error {
	if r.paths != nil {
		s.logger.Info("the data is loaded", "file", r.paths[len(r.paths)-1], "took", s.clock.read())
	}
	if s.folderLock != nil {
		folder.RemoveDrafts(s.settings.Dir)
	}
	loadedKeys := s.stats.loadedKeys
	s.stats, s.keyspace.Stats = newStats(), keyspace.Stats{}
	s.stats.loadedKeys, s.saving.savedChanges = loadedKeys, s.keyspace.Changes()
	s.replication.startedEmpty = !s.isReplica() && r.origin.ID == "" && s.keyspace.Changes() == 0
	if s.settings.Storage.AppendOnly {
		if err := s.openLog(r); err != nil {
			return fmt.Errorf("cannot open the append-only file: %w", err)
		}
	}
	if origin := r.origin; origin.ID != "" && origin.Offset >= 0 {
		s.replication.beginAt(origin.Position, origin.streamDB)
		if !s.isReplica() { // Its replicas may have had writes that the file lacks.
			s.replication.history.Branch(history.NewID())
		}
	}
	if s.isReplica() {
		s.replication.upstream.retry.Reset(0)
	}
	s.chooseTargets()
	return nil
}

func (s *Server) openLog(r *recovery) (err error) {
	if r.wholeBytes < r.endBytes {
		path := r.paths[len(r.paths)-1]
		s.logger.Warn("cutting off the unfinished end of the append-only file", "file", path, "offset", r.wholeBytes, "bytes", r.endBytes-r.wholeBytes)
		if err := os.Truncate(path, r.wholeBytes); err != nil {
			return err
		}
	}
	log, err := aof.New(s.logPlace(), r.manifest, s.pacer.Widen)
	if err != nil {
		return err
	}
	s.appendOnly.log = log
	if r.manifest != nil {
		return log.Continue()
	}
	return s.takeSnapshotNow(forRewrite)
}
