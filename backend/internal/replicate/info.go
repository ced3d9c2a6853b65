package replicate

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"keyway/backend/internal/replicate/history"
	"keyway/internal/redis/info"
	"keyway/internal/redis/reply"
)

// Report writes the Replication section of INFO.
func (n *Node) Report(r *info.Report) {
	r.Text("role", info.Choose(n.IsReplica(), "slave", "master"))
	if n.IsReplica() {
		n.primary.report(r)
	}
	r.Count("connected_slaves", len(n.replicas))
	if n.requiresReplicas() {
		r.Count("min_slaves_good_slaves", n.goodReplicas())
	}
	states := [...]string{awaitingTurn: "wait_bgsave", awaitingSnapshot: "wait_bgsave", receivingSnapshot: "send_bulk", online: "online"}
	for index, replica := range n.replicas {
		r.Text(fmt.Sprint("slave", index), fmt.Sprintf("ip=%s,port=%d,state=%s,offset=%d,lag=%d",
			replica.host, replica.port, states[replica.state], replica.acknowledged, replica.lagSeconds()))
	}
	r.Text("master_failover_state", "no-failover")
	reportHistory(r, &n.history, n.Settings.Replication.BacklogBytes)
}

// reportHistory counts bytes from 1 where Redis does.
func reportHistory(r *info.Report, h *history.History, backlogBytes int64) {
	r.Text("master_replid", h.End.ID)
	r.Text("master_replid2", cmp.Or(h.Fork.ID, strings.Repeat("0", len(h.End.ID))))
	r.Number("master_repl_offset", h.End.Offset)
	r.Number("second_repl_offset", info.Choose(h.Fork.ID != "", h.Fork.Offset+1, info.Never))
	r.Flag("repl_backlog_active", h.IsRecording())
	r.Number("repl_backlog_size", backlogBytes)
	r.Number("repl_backlog_first_byte_offset", info.Choose(h.IsRecording(), h.Start()+1, 0))
	r.Number("repl_backlog_histlen", h.End.Offset-h.Start())
}

func (p *primary) report(r *info.Report) {
	n := p.node
	now, offset := n.Clock.Elapsed, n.history.End.Offset
	var silence time.Duration
	var unapplied int
	if p.link != nil {
		silence, unapplied = now-p.link.heardAt, len(p.link.pending)
	}
	r.Text("master_host", p.address.Host)
	r.Count("master_port", p.address.Port)
	r.Text("master_link_status", info.Choose(p.state == linkUp, "up", "down"))
	r.Seconds("master_last_io_seconds_ago", p.link != nil, silence)
	r.Flag("master_sync_in_progress", p.state == syncing)
	r.Number("slave_read_repl_offset", offset+int64(unapplied))
	r.Number("slave_repl_offset", offset)
	if p.state != linkUp {
		r.Seconds("master_link_down_since_seconds", p.downAt > 0, now-p.downAt)
	}
	if p.lastErr != nil {
		r.Text("master_link_error", strconv.QuoteToASCII(p.lastErr.Error()))
	}
	r.Number("slave_priority", n.Settings.Replication.Priority)
	r.Flag("slave_read_only", n.Settings.Replication.IsReadOnly)
	r.Count("replica_announced", 1)
}

// WriteRole answers ROLE.
func (n *Node) WriteRole(w *reply.Writer) {
	offset := n.history.End.Offset
	if p := n.primary; p != nil {
		w.Array(5)
		w.String("slave")
		w.IntField(p.address.Host, int64(p.address.Port))
		w.IntField(p.state.String(), info.Choose(p.state == linkUp, offset, info.Never))
		return
	}
	replicas := n.replicasIn(online)
	w.Array(3)
	w.IntField("master", offset)
	w.Array(len(replicas))
	for _, r := range replicas {
		w.Strings(r.host, strconv.FormatInt(r.port, 10), strconv.FormatInt(r.acknowledged, 10))
	}
}
