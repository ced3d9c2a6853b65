package backend

import (
	"errors"
	"path/filepath"

	"keyway/backend/internal/aof"
	"keyway/backend/internal/effects"
	"keyway/backend/internal/settings"
	"keyway/backend/internal/snapshot"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/script"
	"keyway/internal/resp"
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
	// writers is the clients whose replies wait for this round's sync.
	writers   []*client
	isFailing bool // as last logged
}

func (s *Server) logPlace() aof.Place {
	storage := &s.settings.Storage
	return aof.Place{Dir: filepath.Join(s.settings.Dir, storage.LogDirName), Name: storage.LogName}
}

// newLog returns a log that awaits its first rewrite.
func (s *Server) newLog() (*aof.Log, error) {
	if err := s.lockFolder(); err != nil {
		return nil, err
	}
	manifest, err := s.logPlace().ReadManifest()
	if err != nil {
		return nil, err
	}
	return aof.New(s.logPlace(), manifest, s.pacer.Widen)
}

// switchLog follows a change to the appendonly setting.
func (s *Server) switchLog(isOn bool) (err error) {
	a := &s.appendOnly
	s.effects.Flush()
	if s.snapshots.isTaking(forRewrite) { // It belongs to another log.
		s.snapshots.cancel()
		s.completeSnapshot()
	}
	if !isOn {
		s.closeLog()
		for _, c := range s.clients {
			c.loggedUpTo = 0
		}
		*a, s.snapshots.byPurpose[forRewrite].isWanted = appendOnly{}, false
	} else if a.log, err = s.newLog(); err == nil {
		s.wantSnapshot(forRewrite)
	}
	s.chooseTargets()
	return err
}

func (s *Server) closeLog() {
	if err := s.appendOnly.log.Close(); err != nil {
		s.logger.Warn("the append-only file lacks the latest writes", "error", err)
	}
}

func (s *Server) logEffects(unit *effects.Unit) {
	a := &s.appendOnly
	before := a.log.Appended()
	unit.Emit(script.ToFile, &a.selection, a.log.Append)
	if c := s.current; c != nil && !c.IsReplaying && a.log.Appended() > before {
		if s.settings.Storage.Sync == settings.SyncAlways && (len(a.writers) == 0 || a.writers[len(a.writers)-1] != c) {
			a.writers = append(a.writers, c)
		}
		c.loggedUpTo = a.log.Appended()
	}
}

// commitLog must precede the sending of any reply.
func (s *Server) commitLog() {
	a := &s.appendOnly
	if a.log == nil || a.log.BufferedBytes() == 0 && len(a.writers) == 0 {
		return
	}
	switch {
	case a.log.Err() != nil: // The next review tries again.
	case s.settings.Storage.Sync == settings.SyncAlways:
		a.log.Sync()
		s.acknowledgements.haveMoved = true
	default:
		a.log.Write()
	}
	s.noteLogHealth()
	if a.isFailing {
		// Their replies are written and cannot be taken back, but they can be lost.
		for _, c := range a.writers {
			c.conn.Close()
		}
	}
	clear(a.writers)
	a.writers = a.writers[:0]
}

func (s *Server) noteLogHealth() {
	a := &s.appendOnly
	switch err := a.log.Err(); {
	case err != nil && !a.isFailing:
		s.logger.Error("the append-only file cannot be written, so writes are refused", "error", err)
	case err == nil && a.isFailing:
		s.logger.Warn("the append-only file is being written again")
	}
	a.isFailing = a.log.Err() != nil
}

// reviewLog runs each second.
func (s *Server) reviewLog() {
	log, storage := s.appendOnly.log, &s.settings.Storage
	if log == nil {
		return
	}
	log.Write()
	s.noteLogHealth()
	isDue := s.isRewriteDue()
	if storage.Sync != settings.SyncNever || len(s.acknowledgements.waiters) > 0 || isDue {
		log.StartSync(func() { s.post(s.collectSync) })
	}
	// A rewrite begins with a sync on the loop, which is short right after another.
	if isDue && !log.IsSyncing() {
		s.wantSnapshot(forRewrite)
	}
}

func (s *Server) isRewriteDue() bool {
	log, storage := s.appendOnly.log, &s.settings.Storage
	if !log.IsWhole() {
		return s.snapshots.mayTry(forRewrite, s.clock.elapsed, maxUrgentRetryDelay)
	}
	size, base := log.Sizes()
	hasGrown := storage.RewriteGrowthPercent > 0 && size > storage.MinRewrittenBytes &&
		(size-base)*100/max(base, 1) >= storage.RewriteGrowthPercent
	return hasGrown && log.Err() == nil && s.snapshots.mayTry(forRewrite, s.clock.elapsed, maxRetryDelay)
}

func (s *Server) collectSync() {
	if log := s.appendOnly.log; log != nil {
		log.CollectSync()
		s.noteLogHealth()
		s.acknowledgements.haveMoved = true
		if !s.isStopping && s.isRewriteDue() {
			s.wantSnapshot(forRewrite)
		}
	}
}

// planRewrite also serves a store with appendonly off, which gets a set of files
// that is not appended to.
func (s *Server) planRewrite() (plan snapshotPlan, err error) {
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
	return snapshotPlan{file: rewrite.Draft, publish: rewrite.Publish, finish: func(err error) error {
		if isTransient {
			defer log.Close()
		}
		if errors.Is(err, snapshot.ErrCancelled) {
			rewrite.Cancel()
			return err
		}
		s.acknowledgements.haveMoved = true
		return rewrite.Finish(err)
	}}, nil
}

func rewriteInBackground(c *client, _ [][]byte) error {
	n := &c.server.snapshots
	if n.isTaking(forRewrite) {
		return resp.ServerError("ERR Background append only file rewriting already in progress")
	}
	c.wantSnapshot(forRewrite)
	switch {
	case n.isTaking(forRewrite):
		c.Reply.Status("Background append only file rewriting started")
	case n.isPending(forRewrite):
		c.Reply.Status("Background append only file rewriting scheduled")
	default:
		return reply.Errorf("ERR Can't execute an AOF background rewriting: %v", n.byPurpose[forRewrite].err)
	}
	return nil
}
