package persist

import (
	"errors"
	"os"
	"time"

	"keyway/backend/internal/clock"
	"keyway/backend/internal/persist/snapshot"
	"keyway/internal/eventloop"
	"keyway/internal/redis/rdb"
)

const (
	// diskPollInterval is how often a snapshot that is ahead of the disk looks again.
	diskPollInterval = time.Millisecond
	// The delay before a failed snapshot is repeated doubles, since each try may fill the
	// disk again. It stays short if writes are refused until one succeeds.
	firstRetryDelay     = time.Second
	maxUrgentRetryDelay = 8 * time.Second
	maxRetryDelay       = time.Hour
)

// purpose is what a snapshot is taken for. Those that are wanted at once take turns.
type purpose uint8

const (
	forRewrite purpose = iota
	forReplicas
	forSave
	purposes
)

func (p purpose) String() string { return [...]string{"append-only file", "replicas", "save"}[p] }

// snapshots takes one snapshot at a time, in slices between clients' turns.
type snapshots struct {
	byPurpose       [purposes]snapshotRecord
	timer           *eventloop.Timer
	version         rdb.Version // of the latest
	planForReplicas func() (Plan, error)

	job         *snapshot.Job // or nil
	purpose     purpose
	plan        Plan
	isCancelled bool
}

type snapshotRecord struct {
	isWanted        bool
	startedAt, took time.Duration
	err             error
	count           int64
	failures        int64         // since the last success
	retryDelay      time.Duration // or 0 after a success
}

// Plan is the part of taking a snapshot that depends on its purpose.
type Plan struct {
	File *os.File
	// publish runs off the loop, once the file is complete. It may be nil.
	publish func() error
	// Finish runs on the loop, however the snapshot has ended.
	Finish func(error) error
}

func (n *snapshots) isTaking(p purpose) bool { return n.job != nil && n.purpose == p }

func (n *snapshots) isPending(p purpose) bool { return n.isTaking(p) || n.byPurpose[p].isWanted }

// mayTry reports whether the store may ask for a snapshot of its own accord.
func (n *snapshots) mayTry(p purpose, now, maxDelay time.Duration) bool {
	last := &n.byPurpose[p]
	return !n.isPending(p) && (last.err == nil || now-last.startedAt-last.took >= min(last.retryDelay, maxDelay))
}

// cancel gives up the snapshot being taken, which still has to run its course.
func (n *snapshots) cancel() {
	if n.job != nil {
		n.job.Cancel()
		n.isCancelled = true
	}
}

// wantSnapshot has one taken soon, and never in the middle of a transaction.
func (s *Storage) wantSnapshot(p purpose) {
	s.snapshots.byPurpose[p].isWanted = true
	s.snapshots.timer.Reset(0)
}

// orderSnapshot starts one at once if it may, so that it has none of the client's later writes.
func (s *Storage) orderSnapshot(p purpose, mayStart bool) (status string, err error) {
	if s.wantSnapshot(p); mayStart {
		s.startWantedSnapshot()
	}
	switch {
	case s.snapshots.isTaking(p):
		return "started", nil
	case s.snapshots.isPending(p):
		return "scheduled", nil
	}
	return "", s.snapshots.byPurpose[p].err
}

// SnapshotForReplicas has one taken soon, by the plan that is made at that moment.
func (s *Storage) SnapshotForReplicas(plan func() (Plan, error)) {
	s.snapshots.planForReplicas = plan
	s.wantSnapshot(forReplicas)
}

// CancelSnapshotForReplicas gives up the one that is being taken, if any.
func (s *Storage) CancelSnapshotForReplicas() {
	if s.snapshots.isTaking(forReplicas) {
		s.snapshots.cancel()
	}
}

// isDataWhole is false of a keyspace that must not replace any file.
func (s *Storage) isDataWhole() bool { return s.loading == nil && !s.IsDataPartial }

func (s *Storage) startWantedSnapshot() {
	for p := range purposes {
		if s.snapshots.job == nil && s.snapshots.byPurpose[p].isWanted && s.isDataWhole() {
			s.startSnapshot(p)
		}
	}
}

func (s *Storage) startSnapshot(p purpose) {
	n := &s.snapshots
	n.byPurpose[p].isWanted, n.byPurpose[p].startedAt = false, s.Clock.Elapsed
	plan, err := [...]func() (Plan, error){s.planRewrite, n.planForReplicas, s.planSave}[p]()
	if err != nil {
		s.recordSnapshot(p, err)
		return
	}
	n.purpose, n.plan, n.isCancelled = p, plan, false
	n.job = snapshot.Start(s.Keyspace, snapshot.Options{
		AuxFields: s.auxFields(p), Libraries: s.Scripts.LibrarySources(),
		File: plan.File, Publish: plan.publish, LikelyVersion: n.version, AddProcessors: s.Pacer.AddProcessors,
	})
}

func (s *Storage) advanceSnapshot() {
	n := &s.snapshots
	s.startWantedSnapshot()
	if n.job == nil {
		return
	}
	progress := snapshot.Working
	for end := s.Clock.Read() + clock.SliceBudget; progress == snapshot.Working && s.Clock.Read() < end; {
		progress = n.job.Step()
	}
	switch progress {
	case snapshot.Working:
		n.timer.Reset(0)
	case snapshot.Waiting:
		n.timer.Reset(diskPollInterval)
	case snapshot.Done:
		s.endSnapshot()
		n.timer.Reset(0)
	}
}

// completeSnapshot holds the loop up until no snapshot is being taken.
func (s *Storage) completeSnapshot() {
	for s.snapshots.job != nil {
		switch s.snapshots.job.Step() {
		case snapshot.Working:
		case snapshot.Waiting:
			time.Sleep(diskPollInterval)
		case snapshot.Done:
			s.endSnapshot()
		}
	}
}

func (s *Storage) abortSnapshot() {
	s.snapshots.cancel()
	s.completeSnapshot()
}

// takeSnapshotNow is for the start and the end, when no client is being served.
func (s *Storage) takeSnapshotNow(p purpose) error {
	s.abortSnapshot()
	s.startSnapshot(p)
	s.completeSnapshot()
	return s.snapshots.byPurpose[p].err
}

func (s *Storage) endSnapshot() {
	n := &s.snapshots
	version, err := n.job.Result()
	if n.isCancelled {
		err = snapshot.ErrCancelled
	}
	finish := n.plan.Finish
	n.job, n.plan, n.version = nil, Plan{}, version
	s.recordSnapshot(n.purpose, finish(err))
}

func (s *Storage) recordSnapshot(p purpose, err error) {
	record := &s.snapshots.byPurpose[p]
	if errors.Is(err, snapshot.ErrCancelled) {
		return
	}
	record.took, record.err = s.Clock.Read()-record.startedAt, err
	if err != nil {
		record.failures++
		record.retryDelay = min(max(2*record.retryDelay, firstRetryDelay), maxRetryDelay)
		s.Logger.Error("a snapshot has failed", "for", p.String(), "error", err)
		return
	}
	record.count, record.failures, record.retryDelay = record.count+1, 0, 0
	s.Logger.Info("a snapshot is complete", "for", p.String(), "took", record.took)
}
