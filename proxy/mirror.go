package proxy

import (
	"bytes"
	"cmp"
	"errors"
	"math"

	"github.com/cespare/xxhash/v2"

	"keyway/conf"
	"keyway/internal/command"
	"keyway/internal/resp"
	"keyway/proxy/internal/mirror"
)

// A mirrored command is copied as it is accepted, and the copy is released to the
// pool's one [mirrorFeed] just before the client gets its reply. So the mirror gets
// only what has succeeded, and whatever follows a reply, on any loop, follows its
// command there too. This file is the loops' part, which never waits for the feed.

const (
	// maxMirrorQueueBytes bounds the copies, and the replies kept to compare, from
	// when a command is accepted until the mirror has answered.
	maxMirrorQueueBytes = 32 << 20
	// maxComparedBytes is the largest reply that is kept.
	maxComparedBytes = 1 << 20
	// copyOverheadBytes is roughly what a copy costs to keep, beyond its bytes.
	copyOverheadBytes = 256
)

// mirrorPolicy says which commands are repeated on another pool.
type mirrorPolicy struct {
	mirrorFeed *mirrorFeed // nil without a mirror
}

// newMirrorPolicy keeps the feed, and so its order and counts, while the other pool is the same.
func newMirrorPolicy(config conf.Pool, previous *policy) (mirrorPolicy, error) {
	var next mirrorPolicy
	if config.Mirror.Pool != "" && config.Mirror.Pool == config.Name {
		return next, errors.New("a pool cannot be its own mirror")
	}
	if previous != nil && previous.config.Mirror.Pool == config.Mirror.Pool {
		next.mirrorFeed = previous.mirrorFeed
	} else if config.Mirror.Pool != "" {
		next.mirrorFeed = newMirrorFeed(config.Mirror.Pool)
	}
	return next, nil
}

// inShare depends on nothing but the key's hash tag and the share, and a larger share holds a smaller.
func (p *policy) inShare(key []byte) bool {
	tag := cmp.Or(p.config.Routing.HashTag, "{}")
	if open := bytes.IndexByte(key, tag[0]); open >= 0 && len(tag) == 2 { // The other spelling is "none".
		if length := bytes.IndexByte(key[open+1:], tag[1]); length > 0 {
			key = key[open+1:][:length]
		}
	}
	return float64(xxhash.Sum64(key)) <= p.config.Mirror.Share*math.MaxUint64
}

// mirrorState is one loop's part in a mirror.
type mirrorState struct {
	mirroring bool
	fed       *mirrorFeed
	// lastCopied is each client's latest request whose copies have not been released.
	lastCopied map[*client]*copiedRequest
}

// applyMirror brings the loop under a new policy, or its first.
func (p *pool) applyMirror() {
	if p.fed == p.mirrorFeed {
		return
	}
	if p.fed != nil {
		p.fed.stop()
	}
	feed, loop := p.mirrorFeed, p.worker.loop
	if p.mirroring, p.fed = feed != nil, feed; p.lastCopied == nil {
		p.lastCopied = map[*client]*copiedRequest{}
	}
	if feed != nil && p == p.sides[0] {
		loop.Post(func() { feed.start(p) }) // The server may not be serving yet.
	}
}

// copiedRequest is a command on its way to the mirror, or those of a transaction.
type copiedRequest struct {
	feed        *mirrorFeed
	copies      []mirror.Copy
	transaction bool
	// sizeBytes is what it has reserved of the queue.
	sizeBytes int

	// A fan-out can be answered after a later command on one of its keys, so a
	// client's requests are released in the order sent.
	next             *copiedRequest
	follows, settled bool
}

// mirror sees each command that is accepted while the pool is mirroring.
func (c *client) mirror(r *request, cmd call) {
	p := c.pool
	copied := copiedRequest{feed: p.fed}
	switch {
	case c.id == feedClientID || c.parser.Guest:
	case c.transaction != nil:
		if cmd.spec.Name == "exec" {
			c.copyTransaction(&copied, c.transaction)
		}
	case cmd.spec.Accepts(len(cmd.args)):
		c.copyCommand(&copied, cmd, 0, c.lane.database != 0)
	}
	if len(copied.copies) == 0 {
		return
	}
	kept := new(copied)
	if earlier := p.lastCopied[c]; earlier != nil {
		earlier.next, kept.follows = kept, true
	}
	p.lastCopied[c], r.follow().copied = kept, kept
}

func (c *client) copyTransaction(to *copiedRequest, tx *transaction) {
	to.transaction = true
	elsewhere := c.lane.database != 0
	for place, queued := range tx.queued {
		if queued.spec.Name == "select" {
			elsewhere = string(queued.args[1]) != "0"
		}
		c.copyCommand(to, queued.call, place, elsewhere)
	}
}

// copyCommand adds a copy of a command that is meant for the mirror, or counts why it cannot.
func (c *client) copyCommand(to *copiedRequest, cmd call, place int, inOtherDatabase bool) {
	p, spec := c.pool, cmd.spec
	unwanted := conf.MirrorWrites
	if mayWrite(spec) {
		unwanted = conf.MirrorReads
	}
	if p.config.Mirror.Commands == unwanted || spec.Route == command.RouteTransaction || !spec.HasKeys() && !spec.Flags.Has(command.Write) {
		return
	}
	keys, shared := c.keyIndexes(cmd), 0
	for _, index := range keys {
		if p.inShare(cmd.args[index]) {
			shared++
		}
	}
	switch size := len(cmd.encoded) + copyOverheadBytes; {
	case shared == 0 && len(keys) > 0:
	case len(keys) == 0, hidesKeys(spec):
		to.feed.tally.Count(mirror.Keyless, 1)
	case inOtherDatabase || leavesDatabase(cmd):
		to.feed.tally.Count(mirror.OtherDatabase, 1)
	case spec.Route == command.RouteBlocking && !to.transaction && (spec.ID == command.Other || mayBlock(cmd)):
		to.feed.tally.Count(mirror.Blocking, 1)
	case shared < len(keys) && spec.Route != command.RouteFanOut:
		to.feed.tally.Count(mirror.PartlyShared, 1)
	case !to.reserve(size):
		to.feed.tally.Count(mirror.Dropped, 1)
	case shared < len(keys):
		encoded, kept := p.cutToShare(cmd, keys)
		to.copies = append(to.copies, mirror.Copy{Spec: spec, Encoded: encoded, Place: place, KeptKeys: kept})
	default:
		to.copies = append(to.copies, mirror.Copy{Spec: spec, Encoded: bytes.Clone(cmd.encoded), Place: place})
	}
}

// cutToShare encodes a fan-out without the keys that are outside the share.
func (p *policy) cutToShare(cmd call, keys []int) (encoded []byte, kept []int) {
	args := [][]byte{cmd.args[0]}
	for number, index := range keys {
		if p.inShare(cmd.args[index]) {
			args, kept = append(args, cmd.args[index:min(index+cmd.spec.KeyStep, len(cmd.args))]...), append(kept, number)
		}
	}
	return resp.AppendCommand(nil, args...), kept
}

func (r *copiedRequest) reserve(sizeBytes int) bool {
	if r.feed.queuedBytes.Add(int64(sizeBytes)) > maxMirrorQueueBytes {
		r.feed.queuedBytes.Add(-int64(sizeBytes))
		return false
	}
	r.sizeBytes += sizeBytes
	return true
}

// finish gives back the request's room in the queue.
func (r *copiedRequest) finish() { r.feed.queuedBytes.Add(-int64(r.sizeBytes)) }

// settleCopies takes the first pool's reply to a request that was copied.
func (c *client) settleCopies(r *copiedRequest, reply []byte) {
	r.keepApplied(reply)
	r.settled = true
	for r != nil && r.settled && !r.follows {
		next := r.next
		if r.next = nil; next != nil {
			next.follows = false
		} else {
			delete(c.pool.lastCopied, c)
		}
		if len(r.copies) > 0 {
			r.feed.queue <- r // It has room for all that can be reserved.
		} else {
			r.finish()
		}
		r = next
	}
}

// keepApplied leaves the copies of the commands that have succeeded, each with its reply.
func (r *copiedRequest) keepApplied(reply []byte) {
	results := [][]byte{reply}
	if r.transaction {
		results = nil
		if len(reply) > 0 && resp.Kind(reply[0]) == resp.KindArray {
			for _, rest := resp.Header(reply); len(rest) > 0; {
				var result []byte
				result, rest = resp.Next(rest)
				results = append(results, result)
			}
		}
	}
	applied := r.copies[:0]
	for _, copied := range r.copies {
		if copied.Place >= len(results) || len(results[copied.Place]) == 0 || resp.IsError(results[copied.Place]) {
			r.feed.tally.Count(mirror.Unapplied, 1)
			continue
		}
		if result := results[copied.Place]; len(result) <= maxComparedBytes && r.reserve(len(result)) {
			copied.Reply = bytes.Clone(result)
		}
		applied = append(applied, copied)
	}
	r.copies = applied
}
