package keyspace

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"

	"keyway/internal/redis/cluster"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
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

// Scan starts again from the first shard whenever the cursor is out of date:
// duplicates are legal, gaps are not.
func Scan(t *task.Task, cmd *call.Call) outcome.Reply {
	number, ok := resp.ParseCursor(cmd.Args[1])
	if !ok {
		return outcome.Error(command.ErrInvalidCursor)
	}
	served, shards, found := t.Pool().Topology, t.Pool().Shards, newOwnedKeys(t.Pool())
	epoch, places := found.placement.Epoch(), len(shards)
	if served.Layout != nil { // Each proxy counts a cluster's epochs by itself.
		epoch, places = served.Layout.Digest(), 2*len(shards)
	}
	if places > 1<<scanShardBits {
		return outcome.Errorf("ERR SCAN covers at most %d shards", len(shards)<<scanShardBits/places)
	}
	cursor, words := decodeScanCursor(number), cmd.Words()
	if cursor.shard >= places || cursor.position == 0 && cursor.stamp != scanStamp(epoch, "") {
		cursor = scanCursor{}
	}
	for {
		words[1] = strconv.FormatUint(cursor.position, 10)
		s := shards[cursor.shard%len(shards)]
		reply, runID := callIdentified(t, s, words)
		if reply.Err() != nil {
			return reply.Reply()
		}
		if cursor.position != 0 && cursor.stamp != scanStamp(epoch, runID) {
			cursor = scanCursor{}
			continue
		}
		position, err := strconv.ParseUint(reply.At(0).String(), 10, scanPositionBits)
		if err != nil || len(reply.Elements) != 2 {
			return outcome.Errorf("ERR shard %s sent a cursor that does not fit the pool's", s.Name)
		}
		found.add(cursor.shard, reply.Elements[1].Raw)
		if position != 0 {
			return found.scanReply(scanCursor{cursor.shard, scanStamp(epoch, runID), position})
		}
		next, failure := cursor.shard+1, outcome.Reply{}
		if served.Layout != nil {
			next, failure = nextInCluster(t, served, shards, cursor.shard)
		}
		switch {
		case failure.IsError():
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

func scanCount(cmd *call.Call) int {
	count := int64(defaultScanCount)
	for i := 2; i+1 < len(cmd.Args); i += 2 {
		if command.Is(cmd.Args[i], "count") {
			count, _ = resp.ParseInt(cmd.Args[i+1])
		}
	}
	return int(count)
}

// callIdentified is Call that also returns the run_id of the process that answered.
func callIdentified(t *task.Task, s *pool.Shard, words []string) (reply outcome.Value, runID string) {
	l := t.LinkTo(s)
	runID, connection := l.Learned.RunID, l.Connection()
	t.SendOn(l, words...)
	if runID != "" {
		return t.Collect()[0], runID
	}
	t.SendOn(l, "INFO", "server")
	replies := t.Collect()
	if replies[1].Failure.Unanswered() {
		return replies[1], ""
	}
	runID = resp.InfoFields(replies[1].String())["run_id"]
	if l.Connection() == connection {
		l.Learned.RunID = runID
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

func newOwnedKeys(p *pool.Pool) ownedKeys {
	return ownedKeys{placement: p.Placement, anywhere: p.HasNoStrays()}
}

func (o *ownedKeys) add(shard int, array []byte) {
	for _, elements := resp.Header(array); len(elements) > 0; {
		var element []byte
		element, elements = resp.Next(elements)
		if key := resp.BulkText(element); o.anywhere || o.placement.Shard(key) == shard && !fence.IsReserved(key) {
			o.encoded = append(o.encoded, element...)
			o.count++
		}
	}
}

func (o *ownedKeys) appendTo(dst []byte) []byte {
	return append(resp.AppendArrayHeader(dst, o.count), o.encoded...)
}

func (o *ownedKeys) scanReply(next scanCursor) outcome.Reply {
	return outcome.Of(o.appendTo(resp.AppendStrings(resp.AppendArrayHeader(nil, 2), strconv.FormatUint(next.number(), 10))))
}

// nextInCluster returns the place in a scan that comes after the end of the one at done.
// A key may have migrated from a node that had not been scanned to one that had, so
// a second lap, whose places follow those of the first, covers the nodes that import.
// A slot that has finished migrating makes the scan start over.
func nextInCluster(t *task.Task, served *pool.Topology, shards []*pool.Shard, done int) (next int, failure outcome.Reply) {
	if done < len(shards)-1 {
		return done + 1, failure
	}
	for _, s := range shards {
		t.Send(s, "CLUSTER", "NODES")
	}
	replies := t.Collect()
	if failure, failed := replies.FirstError(); failed {
		return 0, failure
	}
	next = 2 * len(shards)
	for index, reply := range slices.Backward(replies) {
		nodes, err := cluster.ParseNodes(reply.String(), "")
		if err != nil {
			return 0, outcome.Errorf("ERR %v", err)
		}
		self := slices.IndexFunc(nodes, func(n cluster.Node) bool { return n.Myself })
		if self < 0 || !served.Layout.Agrees(nodes[self]) {
			t.Pool().RequestRefresh(shards[index].Address.Addr)
			return scanAgain, failure
		}
		if place := len(shards) + index; nodes[self].Importing && place > done {
			next = place
		}
	}
	return next, failure
}
