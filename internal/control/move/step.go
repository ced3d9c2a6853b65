// Package move decides what the controller of a move does next. It has no I/O and
// no clock: a driver performs one [Action] at a time and reports how it went.
//
//	checking   Check -> Clear -> Begin
//	copying    Copy -> CatchUp -> Secure -> Hold
//	holding    Await -> Raise -> CutOff -> Finish -> Flush -> Commit
//	           (through Settle, to go on without a proxy)
//	           or else Release -> Pause, and on from CatchUp
//	sweeping   Secure -> Sweep -> SecureSwept -> End
//	undoing    Sweep -> SecureSwept -> End    (through Undo, from anywhere before the commit)
//
// Only the phase is stored. The copy lives and dies with its controller, so one that
// takes over before the commit releases the clients and copies again.
package move

import "keyway/internal/control/state"

const (
	// patientCutovers are given up rather than cut off a proxy that is alive but slow.
	patientCutovers = 3
	maxCutovers     = 20
	maxCopies       = 5
	maxUnsafe       = 10
	maxSweeps       = 3
)

// Action is something for the driver to do.
type Action uint8

const (
	// Stop ends the driver.
	Stop Action = iota
	// Check asks the shards whether the move can work, and writes nothing.
	Check
	// Clear sweeps and secures the strays of the last move. The record has room for
	// only one move's, so none may be left when the next begins.
	Clear
	// Copy drops any earlier copy, deletes it from the targets, and starts to copy.
	Copy
	// CatchUp waits until the copy is close behind the sources.
	CatchUp
	// Secure waits until the targets' replicas and disks have what the targets have.
	// It may take long. It precedes Hold, since from the commit on only the targets are
	// asked, and Sweep, which deletes the only other copy.
	Secure
	// Await waits, for a limited time, until every member has confirmed the hold.
	Await
	// Settle waits until the proxies that have not confirmed have at least finished their transactions,
	// or are taken for dead and recovered. A part that is still owed would otherwise go to the old owner.
	Settle
	// Raise writes the hold's fence on every shard. From then on a proxy that has not
	// applied the hold can open no link.
	Raise
	// CutOff closes the links of every proxy that has not confirmed. It must follow
	// Raise, or they would be back at once.
	CutOff
	// Finish brings the copy level with the sources, and stops it. It must follow
	// CutOff, since only then have the last writes been made.
	Finish
	// Flush does for the writes since Secure what is quick: replicas and logs, but no snapshot.
	Flush
	// Sweep drops the copy, and deletes the leftovers on the record's stray shards.
	Sweep
	// SecureSwept is Secure for the swept shards. Until then their leftovers could come
	// back, so only after it do they cease to be strays.
	SecureSwept
	// Pause lets some time pass.
	Pause

	// The others change the record, by [Apply], and are answered with [Stored].

	// Begin lets the copy start.
	Begin
	// Hold asks every proxy to keep the moving keys' commands back.
	Hold
	// Release gives up a cut-over. It also settles a Hold or Commit whose result is
	// unknown, which can no longer be stored once it has been.
	Release
	// Commit makes the new placement the truth.
	Commit
	// Undo gives up the move.
	Undo
	// End replaces the job with its outcome.
	End
)

// ChangesRecord tells the actions on the store from those on shards.
func (a Action) ChangesRecord() bool { return a >= Begin }

// Result is how an action went.
type Result uint8

const (
	// Done is an action's success.
	Done Result = iota
	// Stored is the success of a change to the record.
	Stored
	// Failed may go better next time. A change that has failed may yet be stored.
	Failed
	// Interrupted is a failure for want of the store, which is back. It counts for nothing.
	Interrupted
	// CopyLost is a failure after which the copy must start again.
	CopyLost
	// Refused will go no better next time. The operator's abort is one of these.
	Refused
	// Deposed means that the job is another controller's, or over.
	Deposed
)

// Event is the driver's report.
type Event struct {
	Result Result
	// Phase is what the record says after Stored, which is not always what was asked for.
	Phase state.Phase
	// Problem is the reason for a failure.
	Problem string
}

// State is what a controller remembers between actions.
type State struct {
	Doing Action
	Phase state.Phase
	// Problem is set once the move is to be given up.
	Problem string
	// Copies, Cutovers and Sweeps count the attempts that this controller has begun.
	Copies, Cutovers, Sweeps int
	// unsafe counts the failures of Secure before the commit.
	unsafe  int
	copying bool
}

// Resume returns the state and first action of a controller that has claimed a job.
func Resume(phase state.Phase) (State, Action) {
	return State{Phase: phase}.proceed()
}

// Step returns the next state and action.
func Step(s State, event Event) (State, Action) {
	switch event.Result {
	case Done:
		return s.afterSuccess()
	case Stored:
		return s.afterStoring(event.Phase)
	case Deposed:
		return s.do(Stop)
	case Interrupted:
		s.Copies, s.Sweeps = min(s.Copies, 1), 0
		return s.proceed()
	case Refused:
		if s.Phase < state.Sweeping {
			s.Problem = event.Problem
			return s.proceed()
		}
	case CopyLost:
		s.copying = false
	}
	return s.afterFailure(event.Problem)
}

func (s State) do(action Action) (State, Action) {
	switch s.Doing = action; action {
	case Copy:
		s.Copies++
	case Hold:
		s.Cutovers++
	}
	return s, action
}

// proceed picks the work up from the start of the present phase.
func (s State) proceed() (State, Action) {
	switch {
	case s.Phase == state.Sweeping:
		s.Sweeps++
		return s.do(Secure)
	case s.Phase == state.Undoing:
		s.Sweeps++
		return s.do(Sweep)
	case s.Phase == state.Checking && s.Problem != "":
		return s.do(End) // No sweep: a refused target's data is somebody else's.
	case s.Phase == state.Checking:
		return s.do(Check)
	case s.Problem != "":
		return s.do(Undo)
	case s.Phase == state.Holding:
		return s.do(Release)
	case s.copying:
		return s.do(CatchUp)
	}
	return s.do(Copy)
}

func (s State) afterSuccess() (State, Action) {
	switch s.Doing {
	case Check:
		return s.do(Clear)
	case Clear:
		return s.do(Begin)
	case Copy:
		s.copying = true
		return s.do(CatchUp)
	case CatchUp:
		return s.do(Secure)
	case Secure:
		if s.Phase == state.Sweeping {
			return s.do(Sweep)
		}
		return s.do(Hold)
	case Await, Settle:
		return s.do(Raise)
	case Raise:
		return s.do(CutOff)
	case CutOff:
		return s.do(Finish)
	case Finish:
		return s.do(Flush)
	case Flush:
		return s.do(Commit)
	case Sweep:
		return s.do(SecureSwept)
	case SecureSwept:
		return s.do(End)
	}
	return s.proceed()
}

func (s State) afterStoring(phase state.Phase) (State, Action) {
	switch s.Phase = phase; {
	case s.Doing == End:
		return s.do(Stop)
	case s.Doing == Hold && phase == state.Holding:
		return s.do(Await)
	case s.Doing == Release && phase == state.Copying && s.Cutovers > 0 && s.Problem == "":
		return s.do(Pause) // The clients get their turn.
	}
	return s.proceed()
}

func (s State) afterFailure(problem string) (State, Action) {
	if s.Phase >= state.Sweeping && !s.Doing.ChangesRecord() {
		return s.afterFailedSweep()
	}
	switch s.Doing {
	case Check, Clear:
		s.Problem = problem
		return s.proceed()
	case Secure:
		if s.unsafe++; s.unsafe >= maxUnsafe {
			s.Problem = "the copy cannot be made safe: " + problem
			return s.proceed()
		}
		return s.do(Pause)
	case Copy, CatchUp:
		if s.copying = false; s.Copies >= maxCopies {
			s.Problem = "the copy keeps failing: " + problem
			return s.proceed()
		}
		return s.do(Pause)
	case Await, Settle, Hold, Raise, CutOff, Finish, Flush, Commit:
		if s.Doing == Await && s.Cutovers > patientCutovers {
			return s.do(Settle)
		}
		if s.Cutovers >= maxCutovers {
			s.Problem = "the cut-over keeps failing: " + problem
		}
		return s.do(Release)
	}
	return s.do(s.Doing) // Changes wait for the store.
}

func (s State) afterFailedSweep() (State, Action) {
	switch {
	case s.Sweeps < maxSweeps:
		return s.do(Pause)
	case s.Doing == Sweep:
		return s.do(SecureSwept) // Some of the shards may have been.
	}
	return s.do(End) // The record keeps the strays, for when their shards are back.
}
