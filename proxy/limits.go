package proxy

import "time"

// Bounds on what one client may have under way.
const (
	// A client's window is how many of its commands may be unanswered. It grows
	// while replies are small, and shrinks so that large ones fit windowBytes.
	initialWindow   = 256
	minWindow       = 8
	maxWindow       = 1024
	windowBytes     = 16 << 20
	largeReplyBytes = windowBytes / maxWindow
	// fairWindow is the most for a client that shares its links with others.
	fairWindow = 128

	// pauseOutputBytes of unread replies stop a client's commands from being
	// dispatched; maxOutputBytes disconnect it.
	pauseOutputBytes = 1 << 20
	maxOutputBytes   = 1 << 30

	maxTrackedPrefixes = 1024

	// hangUpGrace is how long past the pool's timeout a client that has stopped
	// sending is kept without any progress. TCP does not tell it from one that
	// has gone.
	hangUpGrace = 5 * time.Second
)

// Replies are written when a client's batch is complete, or at these bounds.
const (
	batchReplies = 48
	batchBytes   = 32 << 10
	batchDelay   = 2 * time.Millisecond
)

// Bounds on what a worker keeps for reuse.
const (
	maxFreeRequests        = 8 << 10
	maxKeptReplyBytes      = 2 << 10
	maxKeptScratchElements = 4 << 10
	maxKeptScratchBytes    = 4 << 20
	// More than restingScratchBytes is kept only for largeScratchLife.
	restingScratchBytes = 256 << 10
	largeScratchLife    = time.Second
)

const (
	// drainTimeout bounds how long a stopping server waits for its clients' replies.
	drainTimeout = 10 * time.Second
	// maxHoldWait is how long a hold keeps commands waiting before it refuses them.
	maxHoldWait = 10 * time.Second
)
