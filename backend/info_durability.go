package backend

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"keyway/backend/internal/history"
)

// This file holds INFO's sections on persistence and replication, and ROLE.

// never stands for the time since something that has not happened.
const never = -1

func (r *report) flag(name string, isSet bool) { r.text(name, choose(isSet, "1", "0")) }

func (r *report) status(name string, err error) { r.text(name, choose(err == nil, "ok", "err")) }

func (r *report) seconds(name string, applies bool, duration time.Duration) {
	r.number(name, choose(applies, int64(duration/time.Second), never))
}

func choose[T string | int64](condition bool, ifSo, otherwise T) T {
	if condition {
		return ifSo
	}
	return otherwise
}

func (s *Server) reportPersistence(r *report) {
	n, log, now := &s.snapshots, s.appendOnly.log, s.clock.elapsed
	saves, rewrites := &n.byPurpose[forSave], &n.byPurpose[forRewrite]
	r.flag("loading", s.loading != nil)
	r.count("async_loading", 0)
	r.number("rdb_changes_since_last_save", s.unsavedChanges())
	r.flag("rdb_bgsave_in_progress", n.isPending(forSave) || n.isTaking(forReplicas))
	r.number("rdb_last_save_time", int64(s.saving.savedAt/time.Second))
	r.status("rdb_last_bgsave_status", saves.err)
	r.seconds("rdb_last_bgsave_time_sec", saves.took > 0, saves.took)
	r.seconds("rdb_current_bgsave_time_sec", n.isTaking(forSave), now-saves.startedAt)
	r.number("rdb_saves", saves.count)
	r.number("rdb_last_load_keys_loaded", s.stats.loadedKeys)
	r.flag("aof_enabled", s.settings.Storage.AppendOnly)
	r.flag("aof_rewrite_in_progress", n.isTaking(forRewrite))
	r.flag("aof_rewrite_scheduled", rewrites.isWanted)
	r.seconds("aof_last_rewrite_time_sec", rewrites.took > 0, rewrites.took)
	r.seconds("aof_current_rewrite_time_sec", n.isTaking(forRewrite), now-rewrites.startedAt)
	r.status("aof_last_bgrewrite_status", rewrites.err)
	r.number("aof_rewrites", rewrites.count)
	if log == nil {
		r.status("aof_last_write_status", nil)
	} else {
		size, base := log.Sizes()
		r.status("aof_last_write_status", log.Err())
		r.number("aof_current_size", size)
		r.number("aof_base_size", base)
		r.count("aof_buffer_length", log.BufferedBytes())
		r.number("aof_unsynced_bytes", log.UnsyncedBytes())
	}
	if l := s.loading; l != nil {
		loaded := min(l.readBytes, l.totalBytes)
		r.number("loading_total_bytes", l.totalBytes)
		r.number("loading_loaded_bytes", loaded)
		r.ratio("loading_loaded_perc", 100*float64(loaded)/float64(max(l.totalBytes, 1)))
	}
}

func (s *Server) roleName() string { return choose(s.isReplica(), "slave", "master") }

func (s *Server) reportReplication(r *report) {
	r.text("role", s.roleName())
	if s.isReplica() {
		s.replication.upstream.report(r)
	}
	r.count("connected_slaves", len(s.replication.replicas))
	if s.requiresReplicas() {
		r.count("min_slaves_good_slaves", s.goodReplicas())
	}
	states := [...]string{awaitingTurn: "wait_bgsave", awaitingSnapshot: "wait_bgsave", receivingSnapshot: "send_bulk", online: "online"}
	for index, replica := range s.replication.replicas {
		r.text(fmt.Sprint("slave", index), fmt.Sprintf("ip=%s,port=%d,state=%s,offset=%d,lag=%d",
			replica.host, replica.port, states[replica.state], replica.acknowledged, replica.lagSeconds()))
	}
	r.text("master_failover_state", "no-failover")
	reportHistory(r, &s.replication.history, s.settings.Replication.BacklogBytes)
}

// reportHistory counts bytes from 1 where Redis does.
func reportHistory(r *report, h *history.History, backlogBytes int64) {
	r.text("master_replid", h.End.ID)
	r.text("master_replid2", cmp.Or(h.Fork.ID, strings.Repeat("0", len(h.End.ID))))
	r.number("master_repl_offset", h.End.Offset)
	r.number("second_repl_offset", choose(h.Fork.ID != "", h.Fork.Offset+1, never))
	r.flag("repl_backlog_active", h.IsRecording())
	r.number("repl_backlog_size", backlogBytes)
	r.number("repl_backlog_first_byte_offset", choose(h.IsRecording(), h.Start()+1, 0))
	r.number("repl_backlog_histlen", h.End.Offset-h.Start())
}

func (u *upstream) report(r *report) {
	s := u.server
	now, offset := s.clock.elapsed, s.replication.history.End.Offset
	var silence time.Duration
	var unapplied int
	if u.link != nil {
		silence, unapplied = now-u.link.heardAt, len(u.link.pending)
	}
	r.text("master_host", u.address.Host)
	r.count("master_port", u.address.Port)
	r.text("master_link_status", choose(u.state == linkUp, "up", "down"))
	r.seconds("master_last_io_seconds_ago", u.link != nil, silence)
	r.flag("master_sync_in_progress", u.state == syncing)
	r.number("slave_read_repl_offset", offset+int64(unapplied))
	r.number("slave_repl_offset", offset)
	if u.state != linkUp {
		r.seconds("master_link_down_since_seconds", u.downAt > 0, now-u.downAt)
	}
	if u.lastErr != nil {
		r.text("master_link_error", strconv.QuoteToASCII(u.lastErr.Error()))
	}
	r.number("slave_priority", s.settings.Replication.Priority)
	r.flag("slave_read_only", s.settings.Replication.IsReadOnly)
	r.count("replica_announced", 1)
}

func role(c *client, _ [][]byte) error {
	s, w := c.server, &c.Reply
	offset := s.replication.history.End.Offset
	if u := s.replication.upstream; u != nil {
		w.Array(5)
		w.String("slave")
		w.IntField(u.address.Host, int64(u.address.Port))
		w.IntField(u.state.String(), choose(u.state == linkUp, offset, never))
		return nil
	}
	replicas := s.replicasIn(online)
	w.Array(3)
	w.IntField("master", offset)
	w.Array(len(replicas))
	for _, r := range replicas {
		w.Strings(r.host, strconv.FormatInt(r.port, 10), strconv.FormatInt(r.acknowledged, 10))
	}
	return nil
}
