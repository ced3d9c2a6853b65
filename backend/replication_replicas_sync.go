package backend

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"keyway/backend/internal/folder"
	"keyway/backend/internal/history"
	"keyway/backend/internal/parse"
	"keyway/backend/internal/snapshot"
	"keyway/internal/command"
	"keyway/internal/redis/reply"
	"keyway/internal/resp"
)

// This file holds the commands by which a replica attaches to the store.

const errNoLink = resp.ServerError("NOMASTERLINK Can't SYNC while not connected with my master")

// maxAnnouncedHostBytes is the length of the longest name in the DNS.
const maxAnnouncedHostBytes = 255

func configureReplica(c *client, args [][]byte) (err error) {
	if len(args)%2 == 0 {
		return command.ErrSyntax
	}
	r := c.asReplica()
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
	c.Reply.OK()
	return nil
}

// acknowledge takes: ACK offset [FACK offset].
func (r *replica) acknowledge(pairs [][]byte) {
	s := r.client.server
	for pair := range slices.Chunk(pairs, 2) {
		switch offset, _ := resp.ParseInt(pair[1]); {
		case command.Is(pair[0], "ack"):
			r.acknowledged = max(r.acknowledged, offset)
		case command.Is(pair[0], "fack"):
			r.synced = max(r.synced, offset)
		}
	}
	r.heardAt, s.acknowledgements.haveMoved = s.clock.elapsed, true
}

func (s *Server) mayAttachReplicas() bool {
	return !s.isReplica() || s.replication.upstream.state == linkUp
}

func partialSync(c *client, args [][]byte) error {
	s, stream := c.server, &c.server.replication.history
	next, err := parse.Int(args[2])
	switch from := (history.Position{ID: string(args[1]), Offset: next - 1}); {
	case err != nil || c.isAttachedReplica():
		return err
	case len(args) > 3 && command.Is(args[3], "failover"):
		return resp.ServerError("ERR this store has no FAILOVER; use REPLICAOF NO ONE")
	case !s.mayAttachReplicas():
		return errNoLink
	case stream.Continues(from):
		r := c.asReplica()
		r.offset, r.greeting = from.Offset, fmt.Appendf(nil, "+CONTINUE %s\r\n", stream.End.ID)
		r.attach(online)
		s.stats.partialSyncs++
		s.logger.Info("a replica continues", "replica", r.name(), "bytes", r.unsentBytes())
		return nil
	case from.ID != "?":
		s.stats.refusedPartialSyncs++
	}
	c.startFullSync()
	return nil
}

func plainSync(c *client, _ [][]byte) error {
	if !c.server.mayAttachReplicas() {
		return errNoLink
	}
	if !c.isAttachedReplica() {
		c.asReplica().isLegacy = true
		c.startFullSync()
	}
	return nil
}

// firstOffset stands for all writes from before the first replica. It is not 0, which a
// replica acknowledges while it has nothing yet.
const firstOffset = 1

func (c *client) startFullSync() {
	s, r := c.server, c.asReplica()
	if stream := &s.replication.history; !stream.IsRecording() {
		s.replication.beginAt(history.Position{ID: stream.End.ID, Offset: firstOffset}, 0)
		s.chooseTargets()
	}
	r.attach(awaitingTurn)
	s.stats.fullSyncs++
	s.logger.Info("a replica needs a snapshot", "replica", r.name())
	s.wantSnapshot(forReplicas)
}

// newSpoolFile returns a file that vanishes when it is closed. A store that keeps no
// files leaves its folder alone.
func (s *Server) newSpoolFile() (*os.File, error) {
	dir := s.settings.Dir
	if s.folderLock == nil && dir == "." {
		dir = os.TempDir()
	}
	file, err := folder.NewDraft(dir)
	if err == nil {
		os.Remove(file.Name())
	}
	return file, err
}

// planFullSync serves all the replicas that have been waiting.
func (s *Server) planFullSync() (plan snapshotPlan, err error) {
	waiting, end := s.replicasIn(awaitingTurn), s.replication.history.End
	if len(waiting) == 0 {
		return plan, snapshot.ErrCancelled
	}
	file, err := s.newSpoolFile()
	for _, r := range waiting {
		r.state, r.offset = awaitingSnapshot, end.Offset
		if err != nil {
			r.client.conn.Close()
		} else if !r.isLegacy {
			r.greeting = fmt.Appendf(nil, "+FULLRESYNC %s %d\r\n", end.ID, end.Offset)
		}
	}
	return snapshotPlan{file: file, finish: func(err error) error { return s.sendSnapshot(file, err) }}, err
}

func (s *Server) sendSnapshot(file *os.File, snapshotErr error) error {
	size, err := file.Seek(0, io.SeekEnd)
	err = errors.Join(snapshotErr, err)
	shared := &spool{File: file, sizeBytes: size}
	for _, r := range s.replicasIn(awaitingSnapshot) {
		if err != nil {
			r.client.conn.Close()
			continue
		}
		shared.readers++
		r.state, r.spool, r.greeting = receivingSnapshot, shared, fmt.Appendf(r.greeting, "$%d\r\n", size)
	}
	if shared.readers == 0 {
		file.Close()
	}
	return err
}
