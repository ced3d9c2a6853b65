package transfer

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"keyway/internal/redis/command"
	"keyway/internal/redis/psync"
)

// restPerRecopy keeps the keys that turn dirty again and again to a fifth of a source's time.
const restPerRecopy = 4

var errSpoolEmpty = errors.New("the spool is empty")

// follower applies one source's snapshot and stream. Only its own goroutine
// touches what is not atomic.
type follower struct {
	copier
	source   *source
	requests chan barrier
	// sourceKeys is the size of the source at the start.
	sourceKeys int64
	// copied is closed once the snapshot is on the targets.
	copied chan struct{}
	// appliedBytes counts the stream's bytes that have been filtered.
	appliedBytes atomic.Int64
	// writes counts the source's changes of data, other than expiry.
	writes atomic.Int64

	commands *psync.Commands
	database int
	write    write
	foreign  map[string]*command.Spec
	dirty    map[keyID]dirtyState
	// rewritten has the keys that changed while dirty ones were read, and is nil otherwise.
	rewritten map[keyID]bool
	// owed has the dirty keys that a merge must copy before it finishes, and is nil otherwise.
	owed map[keyID]dirtyState
	// restUntil is when dirty keys are next copied unasked.
	restUntil time.Time
	// brought has the keys whose copies are on the targets, under [Plan.Merge].
	brought      keySet
	unreplicated *unreplicated

	librariesChanged bool
	// libraries are those that this follower has given to the targets, by name.
	libraries map[string]string
}

// barrier asks a follower to catch up with all that its source has done so far.
type barrier struct {
	// attempt ends with errAbandoned when the caller has lost interest.
	attempt context.Context
	// final also asks for no key to be dirty, and for the follower to then stand
	// still until the attempt ends.
	final   bool
	reached chan<- struct{}
}

func newFollower(t *Transfer, index int, s *source) *follower {
	f := &follower{
		source: s, requests: make(chan barrier), copied: make(chan struct{}), librariesChanged: true,
		foreign: map[string]*command.Spec{}, dirty: map[keyID]dirtyState{}, brought: newKeySet(),
	}
	f.copier = copier{
		transfer: t, index: index, links: make([]*link, len(t.targets)),
		review: f.review, deadlines: map[int]deadlines{}, afterCopy: f.noteCopy,
	}
	return f
}

func (f *follower) open() error {
	fields, err := f.source.open()
	f.sourceKeys, f.unreplicated = fields.Keys(f.transfer.plan.Databases), newUnreplicated(fields)
	return err
}

func (f *follower) noteCopy(database int, v value) {
	if kind := exposureOf(v); kind != 0 {
		f.unreplicated.expose(keyID{database, string(v.key)}, kind)
	}
	if f.transfer.plan.Merge {
		f.brought.add(keyID{database, string(v.key)})
	}
}

// run returns only with the reason that the transfer ends.
func (f *follower) run(ctx context.Context, afterSnapshot func()) error {
	defer f.closeLinks()
	defer f.unreplicated.stopMonitor()
	if err := f.copyFirst(ctx); err != nil {
		return err
	}
	afterSnapshot()
	ticker := time.NewTicker(maintenanceInterval)
	defer ticker.Stop()
	for {
		if f.offset() < f.source.received() {
			f.source.stream.signal()
		}
		var err error
		select {
		case <-ctx.Done():
			err = context.Cause(ctx)
		case <-f.source.stream.filled:
			err = f.reach(ctx, f.source.received())
		case <-ticker.C:
			err = f.maintain(ctx)
		case request := <-f.requests:
			err = f.serve(request)
		}
		if err != nil && !errors.Is(err, errAbandoned) {
			return err
		}
	}
}

func (f *follower) copyFirst(ctx context.Context) error {
	s := f.source
	_, err := f.copySnapshot(s.snapshot.reader(ctx))
	if err != nil {
		return fmt.Errorf("copying from %v: %w", s.Server, err)
	}
	s.snapshot.discard()
	f.database = f.streamDatabase
	f.commands = psync.NewCommands(readerFunc(func(buffer []byte) (int, error) {
		size, err := s.stream.poll(buffer)
		if size == 0 && err == nil {
			err = errSpoolEmpty
		}
		return size, err
	}), s.start.Offset)
	close(f.copied)
	return nil
}

func (f *follower) offset() int64 { return f.source.start.Offset + f.appliedBytes.Load() }

// reach applies the stream up to an offset, and settles. If ctx ends first, it
// stops between two commands.
func (f *follower) reach(ctx context.Context, offset int64) error {
	for f.offset() < offset {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		next, err := f.commands.Next()
		if errors.Is(err, errSpoolEmpty) {
			select {
			case <-f.source.stream.filled:
			case <-ctx.Done():
			}
			continue
		}
		if err != nil {
			return fmt.Errorf("source %v: %w", f.source.Server, err)
		}
		if err := f.filter(next.Args); err != nil {
			return err
		}
		f.appliedBytes.Store(next.End - f.source.start.Offset)
	}
	return f.settle()
}

// maintain cleans dirty keys, and keeps the links from being dropped as idle.
func (f *follower) maintain(ctx context.Context) error {
	_ = f.eachLink(func(l *link) error {
		l.begin(sent{}, 1).text("PING")
		return nil
	})
	if err := f.reachPresent(ctx); err != nil {
		return err
	}
	if began := time.Now(); began.After(f.restUntil) {
		if err := f.recopy(ctx, f.dirty); err != nil {
			return err
		}
		f.restUntil = time.Now().Add(restPerRecopy * time.Since(began))
	}
	return f.followLibraries()
}

func (f *follower) reachPresent(ctx context.Context) error {
	offset, err := f.source.offset()
	if err != nil {
		return err
	}
	return f.reach(ctx, offset)
}

func (f *follower) catchUp(request barrier) (err error) {
	// What is made up for while other sources are still copied would be out of date by then.
	if f.unreplicated != nil && (request.final || f.transfer.Progress().Phase != Copying) {
		err = f.reachUnreplicated(request.attempt, !request.final)
	} else {
		err = f.reachPresent(request.attempt)
	}
	if err != nil {
		return err
	}
	if request.final {
		err = f.recopyToTheEnd(request.attempt)
	} else {
		err = f.recopy(request.attempt, f.dirty)
	}
	if err != nil {
		return err
	}
	return f.followLibraries()
}

func (f *follower) serve(request barrier) error {
	if err := f.catchUp(request); err != nil {
		return err
	}
	close(request.reached)
	if request.final {
		<-request.attempt.Done()
	}
	return nil
}

// await has the follower serve a barrier.
func (f *follower) await(attempt context.Context, final bool) error {
	reached := make(chan struct{})
	select {
	case f.requests <- barrier{attempt, final, reached}:
	case <-attempt.Done():
	}
	select {
	case <-reached:
		return nil
	case <-attempt.Done():
		return context.Cause(attempt)
	}
}
