package peers

import (
	"encoding/binary"
	"errors"

	"keyway/proxy/internal/claim"
	"keyway/proxy/internal/pubsub"
)

// Version rises with any change to the frames that an older reader would misread.
//
//	frame  length of the rest (4 bytes, big-endian), kind (1 byte), body
//	claim  clock (varint), flags (1 byte), scope (1 byte), count and hashes (8 bytes each), count and shards' names
//	count  kind of topic (1 byte), subscribers (varint), name
//
// A stamp's proxy is never sent: it is the sender, or for an agreement or a kill the receiver.
// A frame of an unknown kind is skipped, so a kind that a peer may ignore needs no new version.
const Version = 1

const (
	headerBytes = 4
	hashBytes   = 8
	// maxFrameBytes bounds a frame that is read, and all that waits to be written to one peer.
	maxFrameBytes = 64 << 20
)

// kind starts a frame.
type kind byte

const (
	heartbeat kind = iota
	goodbye
	request
	narrow
	release
	agree
	syncClaims
	// report has counts of subscribers, and confirm answers it.
	report
	confirm
	kill
)

var (
	kindOf    = [...]kind{claim.Request: request, claim.Narrow: narrow, claim.Release: release, claim.Agree: agree, claim.Sync: syncClaims, claim.Kill: kill}
	messageOf = [...]claim.Kind{request: claim.Request, narrow: claim.Narrow, release: claim.Release, agree: claim.Agree, syncClaims: claim.Sync, kill: claim.Kill}
)

// scriptShift leaves a claim's two highest flags to the state of its script.
const scriptShift = 6

var errMalformed = errors.New("the peer has sent a malformed frame")

func appendBare(out []byte, k kind) []byte {
	return append(binary.BigEndian.AppendUint32(out, 1), byte(k))
}

func appendMessage(out []byte, m claim.Message) []byte {
	start := len(out)
	switch out = appendBare(out, kindOf[m.Kind]); m.Kind {
	case claim.Request, claim.Narrow:
		out = appendClaim(out, m.Claim)
	default:
		out = binary.AppendUvarint(out, m.Clock)
		for _, c := range m.Claims {
			out = appendClaim(out, c)
		}
	}
	return setLength(out, start)
}

func appendReport(out []byte, counts []pubsub.Count) []byte {
	start := len(out)
	out = appendBare(out, report)
	for _, c := range counts {
		out = appendName(binary.AppendUvarint(append(out, byte(c.Kind)), uint64(c.Subscribers)), c.Name)
	}
	return setLength(out, start)
}

// setLength completes the last frame.
func setLength(out []byte, start int) []byte {
	binary.BigEndian.PutUint32(out[start:], uint32(len(out)-start-headerBytes))
	return out
}

func appendName(out []byte, name string) []byte {
	return append(binary.AppendUvarint(out, uint64(len(name))), name...)
}

func appendClaim(out []byte, c claim.Claim) []byte {
	flags, k := byte(c.Keys.Script)<<scriptShift, c.Keys
	for bit, set := range [...]bool{c.Granted, k.ReadOnly, k.Widens, k.IsFunction, k.Shared, k.Recovers} {
		if set {
			flags |= 1 << bit
		}
	}
	out = append(binary.AppendUvarint(out, c.Clock), flags, byte(c.Keys.Scope))
	out = binary.AppendUvarint(out, uint64(len(c.Keys.Hashes)))
	for _, hash := range c.Keys.Hashes {
		out = binary.BigEndian.AppendUint64(out, uint64(hash))
	}
	out = binary.AppendUvarint(out, uint64(len(c.Keys.Shards)))
	for _, shard := range c.Keys.Shards {
		out = appendName(out, shard)
	}
	return out
}

// frame is one that has been read. Its message or its counts are set for the kinds that carry them.
type frame struct {
	kind    kind
	message claim.Message
	counts  []pubsub.Count
}

// decode reads what follows a frame's length. The result shares no memory with it.
func decode(data []byte, sender, receiver string) (f frame, err error) {
	d, m := decoder{rest: data}, &f.message
	switch f.kind = kind(d.byte()); f.kind {
	case request, narrow:
		m.Kind, m.Claim = messageOf[f.kind], d.claim(sender)
	case release, syncClaims:
		m.Kind, m.Stamp = messageOf[f.kind], claim.Stamp{Clock: d.number(), Proxy: sender}
		for f.kind == syncClaims && len(d.rest) > 0 {
			m.Claims = append(m.Claims, d.claim(sender))
		}
	case agree, kill:
		m.Kind, m.Stamp = messageOf[f.kind], claim.Stamp{Clock: d.number(), Proxy: receiver}
	case report:
		for len(d.rest) > 0 {
			f.counts = append(f.counts, pubsub.Count{Kind: pubsub.Kind(d.byte()), Subscribers: int(d.number()), Name: d.name()})
		}
	default:
		d.rest = nil
	}
	if d.failed || len(d.rest) > 0 {
		return frame{}, errMalformed
	}
	return f, nil
}

// decoder returns zeros once it has failed.
type decoder struct {
	rest   []byte
	failed bool
}

func (d *decoder) fail() { d.rest, d.failed = nil, true }

func (d *decoder) take(count int) (taken []byte) {
	taken, d.rest = d.rest[:count], d.rest[count:]
	return taken
}

func (d *decoder) byte() byte {
	if len(d.rest) == 0 {
		d.fail()
		return 0
	}
	return d.take(1)[0]
}

func (d *decoder) number() uint64 {
	number, size := binary.Uvarint(d.rest)
	if size <= 0 {
		d.fail()
		return 0
	}
	d.take(size)
	return number
}

// count reads how many items of a least size follow, and trusts it no further than the frame's length.
func (d *decoder) count(itemBytes, limit int) int {
	count := d.number()
	if count > uint64(min(len(d.rest)/itemBytes, limit)) {
		d.fail()
		return 0
	}
	return int(count)
}

func (d *decoder) name() string { return string(d.take(d.count(1, maxFrameBytes))) }

func (d *decoder) claim(sender string) claim.Claim {
	clock, flags := d.number(), d.byte()
	keys, granted := claim.Keys{Scope: claim.Scope(d.byte()), Script: claim.Script(flags >> scriptShift)}, false
	for bit, set := range [...]*bool{&granted, &keys.ReadOnly, &keys.Widens, &keys.IsFunction, &keys.Shared, &keys.Recovers} {
		*set = flags&(1<<bit) != 0
	}
	if keys.Scope > claim.Recovery {
		d.fail()
	}
	keys.Hashes = make([]claim.Hash, d.count(hashBytes, claim.MaxListed))
	for i := range keys.Hashes {
		keys.Hashes[i] = claim.Hash(binary.BigEndian.Uint64(d.take(hashBytes)))
	}
	keys.Shards = make([]string, d.count(1, len(keys.Hashes)))
	for i := range keys.Shards {
		keys.Shards[i] = d.name()
	}
	return claim.Claim{Stamp: claim.Stamp{Clock: clock, Proxy: sender}, Keys: claim.Index(keys), Granted: granted}
}
