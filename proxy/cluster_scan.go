package proxy

import (
	"slices"

	"keyway/internal/cluster"
)

// nextInCluster returns the place in a scan that comes after the end of the one at done.
// A key may have migrated from a node that had not been scanned to one that had, so
// a second lap, whose places follow those of the first, covers the nodes that import.
// A slot that has finished migrating makes the scan start over.
func (t *task) nextInCluster(served *topology, shards []*shard, done int) (next int, failure []byte) {
	if done < len(shards)-1 {
		return done + 1, nil
	}
	for _, s := range shards {
		t.send(t.linkTo(s), "CLUSTER", "NODES")
	}
	replies := t.collect()
	if failure := firstError(replies); failure != nil {
		return 0, failure
	}
	next = 2 * len(shards)
	for index, reply := range slices.Backward(replies) {
		nodes, err := cluster.ParseNodes(reply.String(), "")
		if err != nil {
			return 0, errorReply("ERR " + err.Error())
		}
		self := slices.IndexFunc(nodes, func(n cluster.Node) bool { return n.Myself })
		if self < 0 || !served.layout.Agrees(nodes[self]) {
			t.pool.cluster.doubt(shards[index].address.Addr)
			return scanAgain, nil
		}
		if place := len(shards) + index; nodes[self].Importing && place > done {
			next = place
		}
	}
	return next, nil
}
