package transfer

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"keyway/internal/command"
	"keyway/internal/psync"
)

var errSpoolEmpty = errors.New("the spool is empty")

// follower applies one source's snapshot and stream. Only its own goroutine
// touches what is not atomic.
type follower struct {
	copier
	source   *source
	requests chan barrier
	// sourceKeys is the size of the source at the start.
	sourceKeys int64
	// copied is set once the snapshot is on the targets.
	copied atomic.Bool
	// appliedBytes counts the stream's bytes that have been filtered.
	appliedBytes atomic.Int64

	commands *psync.Commands
	database int
	write    write
	foreign  map[string]*command.Spec
	dirty    map[keyID]dirt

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
		source: s, requests: make(chan barrier), librariesChanged: true,
		foreign: map[string]*command.Spec{}, dirty: map[keyID]dirt{},
	}
	f.copier = copier{
		transfer: t, index: index, links: make([]*link, len(t.targets)),
		review: f.review, deadlines: map[int]deadlines{},
	}
	return f
}

// run returns only with the reason that the transfer ends.
func (f *follower) run(ctx context.Context, afterSnapshot func()) error {
	defer f.closeLinks()
	if err := f.copyFirst(ctx); err != nil {
		return err
	}
	afterSnapshot()
	ticker := time.NewTicker(upkeepInterval)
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
			err = f.upkeep(ctx)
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
	_, err := f.copySnapshot(readerFunc(func(buffer []byte) (int, error) { return s.snapshot.read(ctx, buffer) }))
	if err != nil {
		return fmt.Errorf("copying from %v: %w", s.Server, err)
	}
	s.snapshot.discard()
	f.commands = psync.NewCommands(readerFunc(func(buffer []byte) (int, error) {
		size, err := s.stream.poll(buffer)
		if size == 0 && err == nil {
			err = errSpoolEmpty
		}
		return size, err
	}), s.start.Offset)
	f.copied.Store(true)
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

// upkeep cleans dirty keys, and keeps the links from being dropped as idle.
func (f *follower) upkeep(ctx context.Context) error {
	_ = f.eachLink(func(l *link) error {
		l.begin(sent{}, 1).text("PING")
		return nil
	})
	return f.catchUp(ctx)
}

func (f *follower) catchUp(ctx context.Context) error {
	offset, err := f.source.offset()
	if err != nil {
		return err
	}
	if err := f.reach(ctx, offset); err != nil {
		return err
	}
	if err := f.recopy(ctx); err != nil {
		return err
	}
	return f.followLibraries()
}

func (f *follower) serve(request barrier) error {
	if err := f.catchUp(request.attempt); err != nil {
		return err
	}
	for request.final && len(f.dirty) > 0 {
		if err := f.recopy(request.attempt); err != nil {
			return err
		}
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
