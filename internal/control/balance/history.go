package balance

import (
	"fmt"
	"slices"
	"time"

	"keyway/router"
)

const (
	// Horizon is how far back the budget looks, and for how long a partition does not return to a shard.
	Horizon = time.Hour
	// BytesPerSecond bounds the copy of a move that starts by itself.
	BytesPerSecond = 50 << 20

	maxMoves = 8
	// maxMovedPart is the most of the pool's memory that one move takes.
	maxMovedPart = 0.25

	pause             = 15 * time.Second
	pauseAfterFailure = 10 * time.Minute
	// roundLength is how long after a move a smaller excess is worth another.
	roundLength = 5 * time.Minute
)

// History is what has happened to a pool lately.
type History struct {
	Now time.Time
	// Moves are when balancing started one, oldest first.
	Moves []time.Time
	// JobEnded is when the latest job of any kind ended. MoveFailed is when the latest of Moves did, if it failed or was aborted.
	JobEnded, MoveFailed time.Time
	// Former are the latest placements that were served within the [Horizon].
	Former []*router.Placement
}

func (h History) movesWithin(length time.Duration) []time.Time {
	return slices.DeleteFunc(slices.Clone(h.Moves), func(at time.Time) bool { return h.Now.Sub(at) >= length })
}

func (h History) inRound() bool { return len(h.movesWithin(roundLength)) > 0 }

// Delay says why no move may start by itself now, or is empty if one may.
func (h History) Delay() string {
	switch moves := h.movesWithin(Horizon); {
	case len(moves) >= maxMoves:
		return fmt.Sprintf("the budget of %d moves an hour is spent until %s", maxMoves, clock(moves[len(moves)-maxMoves].Add(Horizon)))
	case h.Now.Sub(h.MoveFailed) < pauseAfterFailure:
		return "the last move failed or was aborted, so the next waits until " + clock(h.MoveFailed.Add(pauseAfterFailure))
	case h.Now.Sub(h.JobEnded) < pause:
		return fmt.Sprintf("it pauses for %v after a job", pause)
	}
	return ""
}

func clock(at time.Time) string { return at.UTC().Format("15:04:05 UTC") }
