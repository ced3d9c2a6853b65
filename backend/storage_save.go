package backend

import (
	"path/filepath"
	"time"

	"keyway/backend/internal/commands"
	"keyway/backend/internal/folder"
	"keyway/internal/command"
	"keyway/internal/durable"
	"keyway/internal/redis/reply"
	"keyway/internal/resp"
)

const (
	errSaveInProgress = resp.ServerError("ERR Background save already in progress")
	errSaveIsFailing  = resp.ServerError("MISCONF Redis is configured to save RDB snapshots, but it's currently unable to persist to disk. " +
		"Commands that may modify the data set are disabled, because this instance is configured to report errors during writes " +
		"if RDB snapshotting fails (stop-writes-on-bgsave-error option). Please check the Redis logs for details about the RDB error.")
)

func errNotSaved(cause error) error { return reply.Errorf("ERR the snapshot was not saved: %v", cause) }

func storageCommands() handlers {
	return handlers{"save": save, "bgsave": saveInBackground, "lastsave": lastSave, "bgrewriteaof": rewriteInBackground, "shutdown": shutdown}
}

// saving is the state of the snapshot file.
type saving struct {
	// savedAt is the Unix time of the latest save, or of the start.
	savedAt      time.Duration
	savedChanges int64
	caller       *client // who waits in SAVE, or nil
}

// lockFolder comes before the first use of a file. A store that keeps none may
// share its folder.
func (s *Server) lockFolder() (err error) {
	if s.folderLock == nil {
		s.folderLock, err = folder.Acquire(s.settings.Dir)
	}
	return err
}

func (s *Server) snapshotPath() string {
	return filepath.Join(s.settings.Dir, s.settings.Storage.SnapshotName)
}

func (s *Server) unsavedChanges() int64 { return s.keyspace.Changes() - s.saving.savedChanges }

func (s *Server) planSave() (plan snapshotPlan, err error) {
	if err = s.lockFolder(); err == nil {
		plan.file, err = folder.NewDraft(s.settings.Dir)
	}
	if err != nil {
		s.answerSave(err)
		return plan, err
	}
	path, changes := s.snapshotPath(), s.keyspace.Changes()
	plan.publish = func() error { return durable.Publish(plan.file, path) }
	plan.finish = func(err error) error {
		if err == nil {
			s.saving.savedAt, s.saving.savedChanges = s.clock.unix(), changes
		} else {
			durable.Discard(plan.file)
		}
		s.answerSave(err)
		return err
	}
	return plan, nil
}

func (s *Server) answerSave(err error) {
	c := s.saving.caller
	s.saving.caller = nil
	if c == nil || c.wait == nil || c.Spec.Name != "save" {
		return
	}
	if err != nil {
		err = errNotSaved(err)
	}
	c.unblock(err)
}

// save holds up only its caller.
func save(c *client, _ [][]byte) error {
	s := c.server
	if s.snapshots.isPending(forSave) {
		return errSaveInProgress
	}
	s.saving.caller = c
	s.wantSnapshot(forSave)
	c.Block(commands.Wait{TimedOut: (*reply.Writer).OK, IsUninterruptible: true})
	return nil
}

func saveInBackground(c *client, args [][]byte) error {
	n := &c.server.snapshots
	switch {
	case len(args) > 2 || len(args) == 2 && !command.Is(args[1], "schedule"):
		return command.ErrSyntax
	case n.isTaking(forSave):
		return errSaveInProgress
	}
	c.wantSnapshot(forSave)
	switch {
	case n.isTaking(forSave):
		c.Reply.Status("Background saving started")
	case n.isPending(forSave):
		c.Reply.Status("Background saving scheduled")
	default:
		return errNotSaved(n.byPurpose[forSave].err)
	}
	return nil
}

func lastSave(c *client, _ [][]byte) error {
	c.Reply.Int64(int64(c.server.saving.savedAt / time.Second))
	return nil
}

// applySaveRules also tries again after a failure, since writes may be waiting for that.
func (s *Server) applySaveRules() {
	seconds := int64((s.clock.unix() - s.saving.savedAt) / time.Second)
	isDue := s.settings.Storage.SaveRules.AreMet(seconds, s.unsavedChanges()) || s.isSaveFailing()
	if isDue && s.snapshots.mayTry(forSave, s.clock.elapsed, maxUrgentRetryDelay) {
		s.wantSnapshot(forSave)
	}
}

func (s *Server) isSaveFailing() bool {
	storage := &s.settings.Storage
	return s.snapshots.byPurpose[forSave].err != nil && len(storage.SaveRules) > 0 && storage.StopsWritesOnFailure
}
