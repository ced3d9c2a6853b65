package replicate

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"keyway/backend/internal/parse"
	"keyway/backend/internal/persist"
	"keyway/backend/internal/persist/snapshot"
	"keyway/backend/internal/replicate/history"
	"keyway/internal/redis/command"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
)

// This file holds the commands by which a replica attaches to the store.

const errNoLink = resp.ServerError("NOMASTERLINK Can't SYNC while not connected with my master")

// maxAnnouncedHostBytes is the length of the longest name in the DNS.
const maxAnnouncedHostBytes = 255

// restartHold is how long a restarted primary keeps its snapshot from a replica of an earlier run, which
// may have writes that the files lack. A failover can promote that replica meanwhile. Redis waits as long.
const restartHold = 5 * time.Second

// Configure is REPLCONF.
func (r *Replica) Configure(w *reply.Writer, args [][]byte) (err error) {
	if len(args)%2 == 0 {
		return command.ErrSyntax
	}
	for pair := range slices.Chunk(args[1:], 2) {
		switch option, value := pair[0], pair[1]; {
		case command.Is(option, "ack"):
			r.acknowledge(args[1:])
			return nil
		case command.Is(option, "getack"):
			return nil
		case command.Is(option, "capa"):
		case command.Is(option, "listening-port"):
			r.port, err = parse.Int(value)
		case command.Is(option, "ip-address") && len(value) <= maxAnnouncedHostBytes && command.IsPlainWord(value):
			r.host = string(value)
		case command.Is(option, "rdb-only"):
			var flag int
			flag, err = parse.Between(value, 0, 1)
			r.wantsOnlySnapshot = flag == 1
		default:
			err = reply.Errorf("ERR Unrecognized REPLCONF option: %s", command.Echoed(option))
		}
		if err != nil {
			return err
		}
	}
	w.OK()
	return nil
}

// acknowledge takes: ACK offset [FACK offset].
func (r *Replica) acknowledge(pairs [][]byte) {
	n := r.node
	for pair := range slices.Chunk(pairs, 2) {
		switch offset, _ := resp.ParseInt(pair[1]); {
		case command.Is(pair[0], "ack"):
			r.acknowledged = max(r.acknowledged, offset)
		case command.Is(pair[0], "fack"):
			r.synced = max(r.synced, offset)
		}
	}
	r.heardAt = n.Clock.Elapsed
	n.Host.Acknowledged()
}

// PartialSync is PSYNC. Its answer is written to the connection, ahead of the stream.
func (r *Replica) PartialSync(args [][]byte) error {
	n, stream := r.node, &r.node.history
	next, err := parse.Int(args[2])
	switch from := (history.Position{ID: string(args[1]), Offset: next - 1}); {
	case err != nil || r.IsAttached():
		return err
	case len(args) > 3 && command.Is(args[3], "failover"):
		return resp.ServerError("ERR this store has no FAILOVER; use REPLICAOF NO ONE")
	case n.IsStale():
		return errNoLink
	case stream.Continues(from):
		r.offset, r.preamble = from.Offset, fmt.Appendf(nil, "+CONTINUE %s\r\n", stream.End.ID)
		r.attach(online)
		n.Stats.PartialSyncs++
		n.Logger.Info("a replica continues", "replica", r.name(), "bytes", r.unsentBytes())
		return nil
	case from.ID != "?":
		n.Stats.RefusedPartialSyncs++
		if n.restarted && from.ID != stream.End.ID {
			r.heldUntil = n.Clock.Elapsed + restartHold
		}
	}
	r.startFullSync()
	return nil
}

// LegacySync is SYNC.
func (r *Replica) LegacySync() error {
	if r.node.IsStale() {
		return errNoLink
	}
	if !r.IsAttached() {
		r.isLegacy = true
		r.startFullSync()
	}
	return nil
}

// firstOffset stands for all writes from before the first replica. It is not 0, which a
// replica acknowledges while it has nothing yet.
const firstOffset = 1

func (r *Replica) startFullSync() {
	n := r.node
	if stream := &n.history; !stream.IsRecording() {
		n.beginAt(history.Position{ID: stream.End.ID, Offset: firstOffset}, 0)
		n.Host.RoleChanged()
	}
	r.attach(awaitingTurn)
	n.Stats.FullSyncs++
	n.Logger.Info("a replica needs a snapshot", "replica", r.name())
	if r.heldUntil == 0 {
		n.Storage.SnapshotForReplicas(n.planFullSync)
	}
}

func (r *Replica) endHold() {
	if n := r.node; r.heldUntil != 0 && (n.Clock.Elapsed >= r.heldUntil || !n.restarted) {
		r.heldUntil = 0
		n.Storage.SnapshotForReplicas(n.planFullSync)
	}
}

// planFullSync serves all the replicas that have been waiting.
func (n *Node) planFullSync() (plan persist.Plan, err error) {
	waiting, end := slices.DeleteFunc(n.replicasIn(awaitingTurn), func(r *Replica) bool { return r.heldUntil != 0 }), n.history.End
	if len(waiting) == 0 {
		return plan, snapshot.ErrCancelled
	}
	file, err := n.Storage.NewSpoolFile()
	for _, r := range waiting {
		r.state, r.offset = awaitingSnapshot, end.Offset
		if err != nil {
			r.conn.Close()
		} else if !r.isLegacy {
			r.preamble = fmt.Appendf(nil, "+FULLRESYNC %s %d\r\n", end.ID, end.Offset)
		}
	}
	return persist.Plan{File: file, Finish: func(err error) error { return n.sendSnapshot(file, err) }}, err
}

func (n *Node) sendSnapshot(file *os.File, snapshotErr error) error {
	size, err := file.Seek(0, io.SeekEnd)
	err = errors.Join(snapshotErr, err)
	shared := &spool{File: file, sizeBytes: size}
	for _, r := range n.replicasIn(awaitingSnapshot) {
		if err != nil {
			r.conn.Close()
			continue
		}
		shared.readers++
		r.state, r.spool, r.preamble = receivingSnapshot, shared, fmt.Appendf(r.preamble, "$%d\r\n", size)
	}
	if shared.readers == 0 {
		file.Close()
	}
	return err
}
