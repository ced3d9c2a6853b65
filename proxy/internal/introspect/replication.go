package introspect

import (
	"cmp"
	"crypto/sha1"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"keyway/internal/redis/info"
	"keyway/internal/redis/reply"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/task"
)

// A replica of the pool is one replica of every shard, so the pool has as many as the shard with
// the fewest, which is also what WAIT counts. Its offset is the sum of theirs, as the pool's is of
// the primaries'. It is listed at the proxy's own address: a client that discovers replicas would
// otherwise read from a server that has only some of the keys.

const online = "online"

type replica struct {
	state              string
	offset, lagSeconds int64
}

// replicas returns the shard's, the most complete first.
func (s shardInfo) replicas() (all []replica) {
	for index := 0; s.fields[fmt.Sprint("slave", index)] != ""; index++ {
		var r replica
		for pair := range strings.SplitSeq(s.fields[fmt.Sprint("slave", index)], ",") {
			switch name, value, _ := strings.Cut(pair, "="); name {
			case "state":
				r.state = value
			case "offset":
				r.offset, _ = strconv.ParseInt(value, 10, 64)
			case "lag":
				r.lagSeconds, _ = strconv.ParseInt(value, 10, 64)
			}
		}
		all = append(all, r)
	}
	progress := func(r replica) int64 { return info.Choose(r.state == online, r.offset, info.Never) }
	slices.SortFunc(all, func(a, b replica) int { return cmp.Compare(progress(b), progress(a)) })
	return all
}

// replicas returns the pool's.
func (infos shardInfos) replicas() []replica {
	if len(infos) == 0 {
		return nil
	}
	all := infos[0].replicas()
	for _, shard := range infos[1:] {
		parts := shard.replicas()
		all = all[:min(len(all), len(parts))]
		for i, r := range all {
			all[i] = replica{info.Choose(r.state == online, parts[i].state, r.state), r.offset + parts[i].offset, max(r.lagSeconds, parts[i].lagSeconds)}
		}
	}
	return all
}

// historyID changes when that of any shard does.
func historyID(values []string) string {
	return fmt.Sprintf("%x", sha1.Sum([]byte(strings.Join(values, " "))))
}

// replicaAddress is that at which the asking client has reached the proxy.
func (s Server) replicaAddress() (host, port string) {
	if tcp, isTCP := s.ReachedAt().(*net.TCPAddr); isTCP {
		return tcp.IP.String(), strconv.Itoa(tcp.Port)
	}
	return s.Address.String(), "0"
}

func (r *poolReport) replication() {
	replicas := r.shards.replicas()
	host, port := r.replicaAddress()
	r.Text("role", "master")
	r.Count("connected_slaves", len(replicas))
	r.merged(lowest, "min_slaves_good_slaves")
	for index, each := range replicas {
		r.Text(fmt.Sprint("slave", index), fmt.Sprintf("ip=%s,port=%s,state=%s,offset=%d,lag=%d", host, port, each.state, each.offset, each.lagSeconds))
	}
	r.merged(worst("no-failover"), "master_failover_state")
	r.merged(historyID, "master_replid")
	// Nobody can resume from a pool, so it offers no earlier history.
	r.Text("master_replid2", strings.Repeat("0", 2*sha1.Size))
	r.merged(sum, "master_repl_offset")
	r.Count("second_repl_offset", info.Never)
	r.merged(highest, "repl_backlog_active")
	r.merged(sum, "repl_backlog_size", "repl_backlog_first_byte_offset", "repl_backlog_histlen")
}

// Role is ROLE.
func (s Server) Role(t *task.Task, _ *call.Call) outcome.Reply {
	shards := askShards(t, "INFO", "replication")
	replicas := slices.DeleteFunc(shards.replicas(), func(r replica) bool { return r.state != online })
	host, port := s.replicaAddress()
	w := reply.Writer{Protocol: t.State().Protocol}
	w.Array(3)
	w.IntField("master", shards.total("master_repl_offset"))
	w.Array(len(replicas))
	for _, each := range replicas {
		w.Strings(host, port, strconv.FormatInt(each.offset, 10))
	}
	return outcome.Of(w.Bytes)
}
