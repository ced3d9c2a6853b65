package backup

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	"keyway/internal/control/transfer"
	"keyway/internal/redis/override"
	"keyway/internal/redis/psync"
	"keyway/internal/redis/resp"
)

// maxSaveWait bounds the wait for a shard's own save or rewrite to end.
const maxSaveWait = 30 * time.Minute

// snapshot is one shard's, on its way from prepared to begun.
type snapshot struct {
	server transfer.Server
	// keys is how many the shard had shortly before.
	keys int64
	// delay is psync.DelaySetting, or nil if that has not been changed.
	delay *override.Setting
	// fromDisk is for a shard whose delay stays.
	fromDisk bool
	// conn was dialled before the hold, and is nil once used.
	conn net.Conn
	link *psync.Link
}

// beginSnapshots returns a link to each shard's snapshot, and the moment that all are of.
func (p *Pool) beginSnapshots(ctx context.Context) (snapshots []*snapshot, taken time.Time, err error) {
	for _, shard := range p.Shards {
		snapshots = append(snapshots, &snapshot{server: shard})
	}
	defer p.restoreDelays(context.WithoutCancel(ctx), snapshots)
	err = p.askEachShard(ctx, func(shard int, s resp.Session) error { return snapshots[shard].awaitIdle(ctx, s) })
	if err == nil {
		err = p.NoteCopySettings(ctx)
	}
	if err == nil {
		err = p.askEachShard(ctx, func(shard int, s resp.Session) error { return snapshots[shard].prepare(ctx, s) })
	}
	if err == nil {
		err = p.holdAndBegin(ctx, snapshots, &taken)
	}
	if err != nil {
		closeAll(snapshots)
	}
	return snapshots, taken, err
}

func (p *Pool) holdAndBegin(ctx context.Context, snapshots []*snapshot, taken *time.Time) error {
	// Holding the clients again would not make a shard change its mind.
	var denial error
	err := p.Hold(ctx, func(held context.Context) error {
		*taken = time.Now()
		err := p.allShards(held, func(held context.Context, shard int) error { return snapshots[shard].begin(ctx, held) })
		if _, isDenied := errors.AsType[*psync.DeniedError](err); isDenied {
			denial = err
			return nil
		}
		if err != nil {
			closeAll(snapshots) // Snapshots that nobody reads would keep the shards busy.
		}
		return err
	})
	return errors.Join(denial, err)
}

// awaitIdle waits until a snapshot could begin at once.
func (s *snapshot) awaitIdle(ctx context.Context, shard resp.Session) error {
	var info resp.Info
	isIdle, err := poll(ctx, maxSaveWait, func() (_ bool, err error) {
		info, err = shard.Info()
		return info["rdb_bgsave_in_progress"] != "1" && info["aof_rewrite_in_progress"] != "1" && info["loading"] != "1", err
	})
	if err == nil && !isIdle {
		err = fmt.Errorf("it has been saving or loading for %v", maxSaveWait)
	}
	for _, database := range resp.InfoDatabases(info) {
		s.keys += database.Keys
	}
	return err
}

// prepare takes away the shard's delay, for which clients must not be held.
func (s *snapshot) prepare(ctx context.Context, shard resp.Session) (err error) {
	if delay := shard.Setting(psync.DelaySetting); delay != "0" {
		none := &override.Setting{Name: psync.DelaySetting, Original: delay, Temporary: "0"}
		if s.fromDisk = none.Apply(shard) != nil; !s.fromDisk {
			s.delay = none
		}
	}
	s.conn, err = s.server.Dial(ctx)
	return err
}

// restoreDelays does what it can. A delay left at 0 only costs replicas that arrive
// together a snapshot each.
func (p *Pool) restoreDelays(ctx context.Context, snapshots []*snapshot) {
	_ = p.allShards(ctx, func(ctx context.Context, shard int) error {
		if delay := snapshots[shard].delay; delay != nil {
			_ = ask(ctx, p.Shards[shard], func(s resp.Session) error {
				_, err := delay.Undo(s)
				return err
			})
		}
		return nil
	})
}

// begin starts a snapshot while held lasts. Its link then lasts as long as life.
func (s *snapshot) begin(life, held context.Context) (err error) {
	if s.link != nil { // from a hold that did not stand
		s.close()
	}
	conn := s.conn
	if s.conn = nil; conn == nil {
		if conn, err = s.server.Dial(held); err != nil {
			return err
		}
	}
	defer context.AfterFunc(held, func() { conn.Close() })()
	reply, err := resp.Session{Client: resp.NewClient(conn), Timeout: replyTimeout}.Do("INFO", "replication")
	if err != nil {
		conn.Close()
		return err
	}
	s.link, err = psync.Connect(life, psync.Config{
		SnapshotOnly: true, FromDisk: s.fromDisk,
		Dial: func(context.Context, string) (net.Conn, error) { return conn, nil },
	}, psync.Position{})
	if err != nil {
		return err
	}
	// A primary may share a snapshot that it began for another replica, before the hold.
	heldAt, _ := strconv.ParseInt(resp.InfoFields(reply.String())["master_repl_offset"], 10, 64)
	if s.link.Start.Offset < heldAt {
		return errors.New("it is busy with an earlier snapshot")
	}
	return nil
}

func (s *snapshot) close() {
	if s.conn != nil {
		s.conn.Close()
	}
	if s.link != nil {
		s.link.Close()
	}
	s.conn, s.link = nil, nil
}

func closeAll(snapshots []*snapshot) {
	for _, s := range snapshots {
		s.close()
	}
}
