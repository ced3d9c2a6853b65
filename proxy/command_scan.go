package proxy

import (
	"fmt"
	"hash/crc32"
	"strconv"

	"keyway/hotkey"
	"keyway/internal/command"
	"keyway/internal/resp"
	"keyway/router"
)

// scanCursor is a place in a scan of the pool, one shard after another. From the
// lowest bits up, its number holds the shard, the stamp and the shard's own
// cursor. Up to 500 million keys a shard, that stays exact in JavaScript.
type scanCursor struct {
	shard int
	// stamp stands for the epoch and, once the shard's scan has begun, for its
	// process: a position means nothing after a move, a failover or a restart.
	stamp    uint64
	position uint64
}

const (
	scanShardBits    = 10
	scanStampBits    = 14
	scanPositionBits = 64 - scanShardBits - scanStampBits
	defaultScanCount = 10
	// scanAgain is the place after one from which a scan cannot go on.
	scanAgain = -1
)

func decodeScanCursor(number uint64) scanCursor {
	return scanCursor{
		shard:    int(number % (1 << scanShardBits)),
		stamp:    (number >> scanShardBits) % (1 << scanStampBits),
		position: number >> (scanShardBits + scanStampBits),
	}
}

func (c scanCursor) number() uint64 {
	return (c.position<<scanStampBits|c.stamp)<<scanShardBits | uint64(c.shard)
}

func scanStamp(epoch uint64, runID string) uint64 {
	return uint64(crc32.ChecksumIEEE(fmt.Append(nil, epoch, runID))) % (1 << scanStampBits)
}

// scan starts again from the first shard whenever the cursor is out of date:
// duplicates are legal, gaps are not.
func (t *task) scan(cmd call) []byte {
	number, ok := resp.ParseCursor(cmd.args[1])
	if !ok {
		return errorReply(command.ErrInvalidCursor)
	}
	served, shards, found := t.pool.served, t.pool.shards, t.pool.ownedKeys()
	epoch, places := found.placement.Epoch(), len(shards)
	if served.layout != nil { // Each proxy counts a cluster's epochs by itself.
		epoch, places = served.layout.Digest(), 2*len(shards)
	}
	if places > 1<<scanShardBits {
		return errorReply(fmt.Sprintf("ERR SCAN covers at most %d shards", len(shards)<<scanShardBits/places))
	}
	cursor, words := decodeScanCursor(number), cmd.words()
	if cursor.shard >= places || cursor.position == 0 && cursor.stamp != scanStamp(epoch, "") {
		cursor = scanCursor{}
	}
	for {
		words[1] = strconv.FormatUint(cursor.position, 10)
		s := shards[cursor.shard%len(shards)]
		reply, runID := t.callIdentified(s, words)
		if reply.Err() != nil {
			return reply.Raw
		}
		if cursor.position != 0 && cursor.stamp != scanStamp(epoch, runID) {
			cursor = scanCursor{}
			continue
		}
		position, err := strconv.ParseUint(elementAt(reply, 0).String(), 10, scanPositionBits)
		if err != nil || len(reply.Elements) != 2 {
			return errorReply("ERR shard " + s.name + " sent a cursor that does not fit the pool's")
		}
		found.add(cursor.shard, reply.Elements[1].Raw)
		if position != 0 {
			return found.scanReply(scanCursor{cursor.shard, scanStamp(epoch, runID), position})
		}
		next, failure := cursor.shard+1, []byte(nil)
		if served.layout != nil {
			next, failure = t.nextInCluster(served, shards, cursor.shard)
		}
		switch {
		case failure != nil:
			return failure
		case next == scanAgain: // Any stamp will do but 0, which would end the scan.
			return found.scanReply(scanCursor{stamp: 1})
		case next == places:
			return found.scanReply(scanCursor{})
		}
		if cursor = (scanCursor{shard: next, stamp: scanStamp(epoch, "")}); found.count > scanCount(cmd) {
			return found.scanReply(cursor)
		}
	}
}

func scanCount(cmd call) int {
	count := int64(defaultScanCount)
	for i := 2; i+1 < len(cmd.args); i += 2 {
		if command.Is(cmd.args[i], "count") {
			count, _ = resp.ParseInt(cmd.args[i+1])
		}
	}
	return int(count)
}

// callIdentified is call that also returns the run_id of the process that answered.
func (t *task) callIdentified(s *shard, words []string) (reply resp.Value, runID string) {
	l := t.linkTo(s)
	runID, failures := l.learned.runID, l.failures
	t.send(l, words...)
	if runID != "" {
		return t.collect()[0], runID
	}
	t.send(l, "INFO", "server")
	replies := t.collect()
	if isShardFailure(replies[1].Raw) {
		return replies[1], ""
	}
	runID = resp.InfoFields(replies[1].String())["run_id"]
	if l.failures == failures {
		l.learned.runID = runID
	}
	return replies[0], runID
}

// ownedKeys gathers the keys that shards list, leaving out those that a shard
// holds but does not own, which no client could read.
type ownedKeys struct {
	placement *router.Placement
	anywhere  bool
	encoded   []byte
	count     int
}

func (p *pool) ownedKeys() ownedKeys {
	return ownedKeys{placement: p.placement, anywhere: p.hasNoStrays()}
}

func (o *ownedKeys) add(shard int, array []byte) {
	for _, elements := resp.Header(array); len(elements) > 0; {
		var element []byte
		element, elements = resp.Next(elements)
		if key := bulkText(element); o.anywhere || o.placement.Shard(key) == shard && !hotkey.IsCopy(key) {
			o.encoded = append(o.encoded, element...)
			o.count++
		}
	}
}

func (o *ownedKeys) appendTo(dst []byte) []byte {
	return append(resp.AppendArrayHeader(dst, o.count), o.encoded...)
}

func (o *ownedKeys) scanReply(next scanCursor) []byte {
	return o.appendTo(appendStrings(resp.AppendArrayHeader(nil, 2), strconv.FormatUint(next.number(), 10)))
}
