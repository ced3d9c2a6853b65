package mirror

import (
	"bytes"
	"cmp"
	"math"

	"github.com/cespare/xxhash/v2"

	"keyway/conf"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/task"
	"keyway/router"
)

// A mirrored command is copied as it is accepted, and the copy is released to the
// pool's one [Feed] just before the client gets its reply. So the mirror gets
// only what has succeeded, and whatever follows a reply, on any loop, follows its
// command there too. This file is the loops' part, which never waits for the feed.

const (
	// maxQueueBytes bounds the copies, and the replies kept to compare, from
	// when a command is accepted until the mirror has answered.
	maxQueueBytes = 32 << 20
	// maxComparedBytes is the largest reply that is kept.
	maxComparedBytes = 1 << 20
	// copyOverheadBytes is roughly what a copy costs to keep, beyond its bytes.
	copyOverheadBytes = 256
)

// inShare depends on nothing but the key's hash tag and the share, and a larger share holds a smaller.
func inShare(config *conf.Pool, key []byte) bool {
	return float64(xxhash.Sum64(router.Tagged(key, cmp.Or(config.Routing.HashTag, "{}")))) <= config.Mirror.Share*math.MaxUint64
}

// Copier is one loop's part in a pool's mirror. The zero value is ready to use.
type Copier struct {
	// latest is each client's latest request whose copies have not been released.
	latest map[int64]*Request
}

// Request is a command on its way to the mirror, or those of a transaction.
type Request struct {
	feed        *Feed
	client      int64
	copies      []Copy
	transaction bool
	// sizeBytes is what it has reserved of the queue.
	sizeBytes int

	// A fan-out can be answered after a later command on one of its keys, so a
	// client's requests are released in the order sent.
	next             *Request
	follows, settled bool
}

// Copy returns what a client's command leaves for the feed once [Copier.Settle] has its reply, or nil.
func (c *Copier) Copy(feed *Feed, client task.Session, cmd *call.Call) *Request {
	copied := Request{feed: feed, client: client.ID(), transaction: cmd.Spec == call.Exec}
	place, elsewhere := 0, client.State().Database != 0
	for each := range cmd.Commands() {
		if each.Spec == call.Select {
			elsewhere = string(each.Args[1]) != "0"
		}
		copied.add(client.Pool().Config, each, place, elsewhere)
		place++
	}
	if len(copied.copies) == 0 {
		return nil
	}
	kept := new(copied)
	if earlier := c.latest[kept.client]; earlier != nil {
		earlier.next, kept.follows = kept, true
	}
	if c.latest == nil {
		c.latest = map[int64]*Request{}
	}
	c.latest[kept.client] = kept
	return kept
}

// add adds a copy of a command that is meant for the mirror, or counts why it cannot.
func (r *Request) add(config *conf.Pool, cmd *call.Call, place int, inOtherDatabase bool) {
	spec := cmd.Spec
	unwanted := conf.MirrorWrites
	if call.MayWrite(spec) {
		unwanted = conf.MirrorReads
	}
	if config.Mirror.Commands == unwanted || spec.Route == command.RouteTransaction || !spec.HasKeys() && !spec.Flags.Has(command.Write) {
		return
	}
	keys, shared := cmd.KeyIndexes(), 0
	for _, index := range keys {
		if inShare(config, cmd.Args[index]) {
			shared++
		}
	}
	switch size := len(cmd.Encoded) + copyOverheadBytes; {
	case shared == 0 && len(keys) > 0:
	case len(keys) == 0, call.HidesKeys(spec):
		r.feed.tally.Count(Keyless, 1)
	case inOtherDatabase || cmd.LeavesDatabase():
		r.feed.tally.Count(OtherDatabase, 1)
	case spec.Route == command.RouteBlocking && !r.transaction && (spec.ID == command.Other || cmd.Blocks()):
		r.feed.tally.Count(Blocking, 1)
	case shared < len(keys) && spec.Route != command.RouteFanOut:
		r.feed.tally.Count(PartlyShared, 1)
	case !r.reserve(size):
		r.feed.tally.Count(Dropped, 1)
	case shared < len(keys):
		encoded, kept := cutToShare(config, cmd, keys)
		r.copies = append(r.copies, Copy{Spec: spec, Encoded: encoded, Place: place, KeptKeys: kept})
	default:
		r.copies = append(r.copies, Copy{Spec: spec, Encoded: bytes.Clone(cmd.Encoded), Place: place})
	}
}

// cutToShare encodes a fan-out without the keys that are outside the share.
func cutToShare(config *conf.Pool, cmd *call.Call, keys []int) (encoded []byte, kept []int) {
	args := [][]byte{cmd.Args[0]}
	for number, index := range keys {
		if inShare(config, cmd.Args[index]) {
			args, kept = append(args, cmd.Args[index:min(index+cmd.Spec.KeyStep, len(cmd.Args))]...), append(kept, number)
		}
	}
	return resp.AppendCommand(nil, args...), kept
}

func (r *Request) reserve(sizeBytes int) bool {
	if r.feed.queuedBytes.Add(int64(sizeBytes)) > maxQueueBytes {
		r.feed.queuedBytes.Add(-int64(sizeBytes))
		return false
	}
	r.sizeBytes += sizeBytes
	return true
}

// finish gives back the request's room in the queue.
func (r *Request) finish() { r.feed.queuedBytes.Add(-int64(r.sizeBytes)) }

// Settle takes the first pool's reply to a request that was copied.
func (c *Copier) Settle(r *Request, reply []byte) {
	r.keepApplied(reply)
	r.settled = true
	for r != nil && r.settled && !r.follows {
		next := r.next
		if r.next = nil; next != nil {
			next.follows = false
		} else {
			delete(c.latest, r.client)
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
func (r *Request) keepApplied(reply []byte) {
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
			r.feed.tally.Count(Unapplied, 1)
			continue
		}
		if result := results[copied.Place]; len(result) <= maxComparedBytes && r.reserve(len(result)) {
			copied.Reply = bytes.Clone(result)
		}
		applied = append(applied, copied)
	}
	r.copies = applied
}
