package backend

import (
	"errors"
	"os"
	"time"

	"keyway/backend/internal/snapshot"
	"keyway/internal/eventloop"
	"keyway/internal/rdb"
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
	byPurpose [purposes]snapshotRecord
	timer     *eventloop.Timer
	version   rdb.Version // of the latest

	job         *snapshot.Job // or nil
	purpose     purpose
	plan        snapshotPlan
	isCancelled bool
}

type snapshotRecord struct {
	isWanted        bool
	startedAt, took time.Duration
	err             error
	count           int64
	retryDelay      time.Duration // or 0 after a success
}

// snapshotPlan is the part of taking a snapshot that depends on its purpose.
type snapshotPlan struct {
	file *os.File
	// publish runs off the loop, once the file is complete. It may be nil.
	publish func() error
	// finish runs on the loop, however the snapshot has ended.
	finish func(error) error
}

func (n *snapshots) isTaking(p purpose) bool { return n.job != nil && n.purpose == p }

func (n *snapshots) isPending(p purpose) bool { return n.isTaking(p) || n.byPurpose[p].isWanted }

// mayTry reports whether the store may ask for a snapshot of its own accord.
func (n *snapshots) mayTry(p purpose, now, maxDelay time.Duration) bool {
	last := &n.byPurpose[p]
	return !n.isPending(p) && (last.err == nil || now-last.startedAt-last.took >= min(last.retryDelay, maxDelay))
}

// cancel voids the snapshot being taken, which still has to run its course.
func (n *snapshots) cancel() {
	if n.job != nil {
		n.job.Cancel()
		n.isCancelled = true
	}
}

// wantSnapshot has one taken soon, and never in the middle of a transaction.
func (s *Server) wantSnapshot(p purpose) {
	s.snapshots.byPurpose[p].isWanted = true
	s.snapshots.timer.Reset(0)
}

// wantSnapshot starts one at once if it can, so that it has none of c's later writes.
func (c *client) wantSnapshot(p purpose) {
	c.server.wantSnapshot(p)
	if c.transaction.state != executing {
		c.server.startWantedSnapshot()
	}
}

// isDataWhole is false of a keyspace that must not replace any file.
func (s *Server) isDataWhole() bool { return s.loading == nil && !s.isDataVoid }

func (s *Server) startWantedSnapshot() {
	for p := range purposes {
		if s.snapshots.job == nil && s.snapshots.byPurpose[p].isWanted && s.isDataWhole() {
			s.startSnapshot(p)
		}
	}
}

func (s *Server) startSnapshot(p purpose) {
	n := &s.snapshots
	n.byPurpose[p].isWanted, n.byPurpose[p].startedAt = false, s.clock.elapsed
	plan, err := [...]func() (snapshotPlan, error){s.planRewrite, s.planFullSync, s.planSave}[p]()
	if err != nil {
		s.recordSnapshot(p, err)
		return
	}
	n.purpose, n.plan, n.isCancelled = p, plan, false
	n.job = snapshot.Start(s.keyspace, snapshot.Options{
		Notes: s.snapshotNotes(p), Libraries: s.scripts.engine.LibrarySources(),
		File: plan.file, Publish: plan.publish, LikelyVersion: n.version, Widen: s.pacer.Widen,
	})
}

func (s *Server) advanceSnapshot() {
	n := &s.snapshots
	s.startWantedSnapshot()
	if n.job == nil {
		return
	}
	progress := snapshot.Working
	for end := s.clock.read() + sliceBudget; progress == snapshot.Working && s.clock.read() < end; {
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
func (s *Server) completeSnapshot() {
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

// takeSnapshotNow is for the start and the end, when no client is being served.
func (s *Server) takeSnapshotNow(p purpose) error {
	s.snapshots.cancel()
	s.completeSnapshot()
	s.startSnapshot(p)
	s.completeSnapshot()
	return s.snapshots.byPurpose[p].err
}

func (s *Server) endSnapshot() {
	n := &s.snapshots
	version, err := n.job.Result()
	if n.isCancelled {
		err = snapshot.ErrCancelled
	}
	finish := n.plan.finish
	n.job, n.plan, n.version = nil, snapshotPlan{}, version
	s.recordSnapshot(n.purpose, finish(err))
}

func (s *Server) recordSnapshot(p purpose, err error) {
	record := &s.snapshots.byPurpose[p]
	if errors.Is(err, snapshot.ErrCancelled) {
		return
	}
	record.took, record.err = s.clock.read()-record.startedAt, err
	if err != nil {
		record.retryDelay = min(max(2*record.retryDelay, firstRetryDelay), maxRetryDelay)
		s.logger.Error("a snapshot has failed", "for", p.String(), "error", err)
		return
	}
	record.count, record.retryDelay = record.count+1, 0
	s.logger.Info("a snapshot is complete", "for", p.String(), "took", record.took)
}
