package persist

import (
	"errors"
	"path/filepath"

	"keyway/backend/internal/effects"
	"keyway/backend/internal/persist/aof"
	"keyway/backend/internal/persist/snapshot"
	"keyway/backend/internal/settings"
	"keyway/internal/eventloop"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
	"keyway/internal/redis/script"
)

// appendOnly is the state of the append-only file.
//
// Effects gather in the log's buffer during a round of the event loop. The round's
// end writes them, and under appendfsync always syncs them, before any reply is sent.
// So one sync serves all the clients of a round, and nobody sees what a crash could
// still take back.
type appendOnly struct {
	log       *aof.Log // or nil
	selection effects.Selection
	// writers is the connections whose replies wait for this round's sync.
	writers   []*eventloop.Conn
	isFailing bool // as last logged
}

// HasLog reports whether writes are being logged.
func (s *Storage) HasLog() bool { return s.appendOnly.log != nil }

// LogEnd returns the position after all that has been appended. There must be a log.
func (s *Storage) LogEnd() int64 { return s.appendOnly.log.Appended() }

// IsDurable reports whether there is a log, and it is synced up to a position.
func (s *Storage) IsDurable(position int64) bool {
	return s.HasLog() && s.appendOnly.log.IsDurable(position)
}

func (s *Storage) logPlace() aof.Place {
	storage := &s.Settings.Storage
	return aof.Place{Dir: filepath.Join(s.Settings.Dir, storage.LogDirName), Name: storage.LogName}
}

// newLog returns a log that awaits its first rewrite.
func (s *Storage) newLog() (*aof.Log, error) {
	if err := s.lockFolder(); err != nil {
		return nil, err
	}
	manifest, err := s.logPlace().ReadManifest()
	if err != nil {
		return nil, err
	}
	return aof.New(s.logPlace(), manifest, s.Pacer.AddProcessors)
}

// switchLog follows a change to the appendonly setting.
func (s *Storage) switchLog(isOn bool) (err error) {
	a := &s.appendOnly
	if s.snapshots.isTaking(forRewrite) { // It belongs to another log.
		s.abortSnapshot()
	}
	if !isOn {
		s.closeLog()
		*a, s.snapshots.byPurpose[forRewrite].isWanted = appendOnly{}, false
	} else if a.log, err = s.newLog(); err == nil {
		s.wantSnapshot(forRewrite)
	}
	return err
}

func (s *Storage) closeLog() {
	if err := s.appendOnly.log.Close(); err != nil {
		s.Logger.Warn("the append-only file lacks the latest writes", "error", err)
	}
}

// Append adds a unit to the log, and reports whether any of it was meant for there.
// writer is the connection whose reply depends on it, or nil.
func (s *Storage) Append(unit *effects.Unit, writer *eventloop.Conn) (hasGrown bool) {
	a, before := &s.appendOnly, s.LogEnd()
	unit.Emit(script.ToFile, &a.selection, a.log.Append)
	hasGrown = s.LogEnd() > before
	waitsForSync := hasGrown && writer != nil && s.Settings.Storage.Sync == settings.SyncAlways
	if waitsForSync && (len(a.writers) == 0 || a.writers[len(a.writers)-1] != writer) {
		a.writers = append(a.writers, writer)
	}
	return hasGrown
}

// Commit writes the log, and must precede the sending of any reply.
func (s *Storage) Commit() {
	a := &s.appendOnly
	if a.log == nil || a.log.BufferedBytes() == 0 && len(a.writers) == 0 {
		return
	}
	switch {
	case a.log.Err() != nil: // The next tick tries again.
	case s.Settings.Storage.Sync == settings.SyncAlways:
		a.log.Sync()
		s.OnSync()
	default:
		a.log.Write()
	}
	s.noteLogHealth()
	if a.isFailing {
		// Their replies are written and cannot be taken back, but they can be lost.
		for _, conn := range a.writers {
			conn.Close()
		}
	}
	clear(a.writers)
	a.writers = a.writers[:0]
}

func (s *Storage) noteLogHealth() {
	a := &s.appendOnly
	switch err := a.log.Err(); {
	case err != nil && !a.isFailing:
		s.Logger.Error("the append-only file cannot be written, so writes are refused", "error", err)
	case err == nil && a.isFailing:
		s.Logger.Warn("the append-only file is being written again")
	}
	a.isFailing = a.log.Err() != nil
}

func (s *Storage) tickLog(needsSync bool) {
	log, storage := s.appendOnly.log, &s.Settings.Storage
	if log == nil {
		return
	}
	log.Write()
	s.noteLogHealth()
	isDue := s.isRewriteDue()
	if storage.Sync != settings.SyncNever || needsSync || isDue {
		log.StartSync(func() { s.Clock.Post(s.collectSync) })
	}
	// A rewrite begins with a sync on the loop, which is short right after another.
	if isDue && !log.IsSyncing() {
		s.wantSnapshot(forRewrite)
	}
}

func (s *Storage) isRewriteDue() bool {
	log, storage := s.appendOnly.log, &s.Settings.Storage
	if !log.IsWhole() {
		return s.snapshots.mayTry(forRewrite, s.Clock.Elapsed, maxUrgentRetryDelay)
	}
	size, base := log.Sizes()
	hasGrown := storage.RewriteGrowthPercent > 0 && size > storage.MinRewrittenBytes &&
		(size-base)*100/max(base, 1) >= storage.RewriteGrowthPercent
	return hasGrown && log.Err() == nil && s.snapshots.mayTry(forRewrite, s.Clock.Elapsed, maxRetryDelay)
}

func (s *Storage) collectSync() {
	if log := s.appendOnly.log; log != nil {
		log.CollectSync()
		s.noteLogHealth()
		s.OnSync()
		if !s.IsStopRequested.Load() && s.isRewriteDue() {
			s.wantSnapshot(forRewrite)
		}
	}
}

// planRewrite also serves a store with appendonly off, which gets a set of files
// that is not appended to.
func (s *Storage) planRewrite() (plan Plan, err error) {
	log := s.appendOnly.log
	isTransient := log == nil
	if isTransient {
		if log, err = s.newLog(); err != nil {
			return plan, err
		}
	}
	rewrite, err := log.BeginRewrite()
	if err != nil {
		return plan, err
	}
	s.appendOnly.selection = effects.Selection{}
	return Plan{File: rewrite.File, publish: rewrite.Publish, Finish: func(err error) error {
		if isTransient {
			defer log.Close()
		}
		if errors.Is(err, snapshot.ErrCancelled) {
			rewrite.Cancel()
			return err
		}
		s.OnSync()
		return rewrite.Finish(err)
	}}, nil
}

// RewriteLog is BGREWRITEAOF, and returns its status. mayStart is false in a transaction.
func (s *Storage) RewriteLog(mayStart bool) (status string, err error) {
	if s.snapshots.isTaking(forRewrite) {
		return "", resp.ServerError("ERR Background append only file rewriting already in progress")
	}
	if status, err = s.orderSnapshot(forRewrite, mayStart); err != nil {
		return "", reply.Errorf("ERR Can't execute an AOF background rewriting: %v", err)
	}
	return "Background append only file rewriting " + status, nil
}
