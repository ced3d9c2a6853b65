package persist

import (
	"path/filepath"
	"time"

	"keyway/backend/internal/persist/folder"
	"keyway/internal/base/durable"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
)

const (
	errSaveInProgress = resp.ServerError("ERR Background save already in progress")
	errSaveIsFailing  = resp.ServerError("MISCONF Redis is configured to save RDB snapshots, but it's currently unable to persist to disk. " +
		"Commands that may modify the data set are disabled, because this instance is configured to report errors during writes " +
		"if RDB snapshotting fails (stop-writes-on-bgsave-error option). Please check the Redis logs for details about the RDB error.")
)

func errNotSaved(cause error) error { return reply.Errorf("ERR the snapshot was not saved: %v", cause) }

// saving is the state of the snapshot file.
type saving struct {
	// savedAt is the Unix time of the latest save, or of the start.
	savedAt      time.Duration
	savedChanges int64
	onDone       func(error) // for who waits in SAVE, or nil
}

func (s *Storage) snapshotPath() string {
	return filepath.Join(s.Settings.Dir, s.Settings.Storage.SnapshotName)
}

func (s *Storage) unsavedChanges() int64 { return s.Keyspace.Changes() - s.saving.savedChanges }

func (s *Storage) planSave() (plan Plan, err error) {
	if err = s.lockFolder(); err == nil {
		plan.File, err = folder.CreateTemp(s.Settings.Dir)
	}
	if err != nil {
		s.answerSave(err)
		return plan, err
	}
	path, changes := s.snapshotPath(), s.Keyspace.Changes()
	plan.publish = func() error { return durable.Publish(plan.File, path) }
	plan.Finish = func(err error) error {
		if err == nil {
			s.saving.savedAt, s.saving.savedChanges = s.Clock.Unix(), changes
		} else {
			durable.Discard(plan.File)
		}
		s.answerSave(err)
		return err
	}
	return plan, nil
}

func (s *Storage) answerSave(err error) {
	if err != nil {
		err = errNotSaved(err)
	}
	if done := s.saving.onDone; done != nil {
		s.saving.onDone = nil
		done(err)
	}
}

// Save is SAVE. Unless it fails at once, done is later given the outcome.
func (s *Storage) Save(done func(error)) error {
	if s.snapshots.isPending(forSave) {
		return errSaveInProgress
	}
	s.saving.onDone = done
	s.wantSnapshot(forSave)
	return nil
}

// SaveInBackground is BGSAVE, and returns its status. mayStart is false in a transaction.
func (s *Storage) SaveInBackground(mayStart bool) (status string, err error) {
	if s.snapshots.isTaking(forSave) {
		return "", errSaveInProgress
	}
	if status, err = s.orderSnapshot(forSave, mayStart); err != nil {
		return "", errNotSaved(err)
	}
	return "Background saving " + status, nil
}

// LastSave returns the Unix time of the latest save, or of the start, in seconds.
func (s *Storage) LastSave() int64 { return int64(s.saving.savedAt / time.Second) }

// applySaveRules also tries again after a failure, since writes may be waiting for that.
func (s *Storage) applySaveRules() {
	seconds := int64((s.Clock.Unix() - s.saving.savedAt) / time.Second)
	isDue := s.Settings.Storage.SaveRules.AreMet(seconds, s.unsavedChanges()) || s.isSaveFailing()
	if isDue && s.snapshots.mayTry(forSave, s.Clock.Elapsed, maxUrgentRetryDelay) {
		s.wantSnapshot(forSave)
	}
}

func (s *Storage) isSaveFailing() bool {
	storage := &s.Settings.Storage
	return s.snapshots.byPurpose[forSave].err != nil && len(storage.SaveRules) > 0 && storage.StopsWritesOnFailure
}
