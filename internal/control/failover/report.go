// Package failover decides who a shard's primary should be, and what each of its
// servers must be told. It has no I/O and no clock.
//
//	a lost primary:  survey -> Choose -> Claim -> detach -> Choose -> promote -> StorePrimary -> Reconcile
//	a healthy one:   survey -> Reconcile -> Claim -> Reconcile -> point
//
// No phase is stored, because every decision follows from the record and from what
// the servers say. Whoever comes after a crash surveys them again: a replica that was
// promoted but never recorded wins the next choice, or is pointed back by Reconcile.
//
// Offsets count only once the replicas are detached. Before that, one could still
// confirm a write that the chosen one never gets.
package failover

import (
	"cmp"
	"errors"
	"maps"
	"net"
	"slices"
	"syscall"

	"keyway/internal/control/state"
	"keyway/internal/redis/resp"
)

// defaultPriority stands in for that of a server whose role keeps INFO from showing it.
const defaultPriority = 100

// NoDatabase is the [Report.OnlyDatabase] of a server with keys in several, or in none.
const NoDatabase = -1

// Report is what a server says about itself.
type Report struct {
	// Problem says why there was no answer. The rest is then unset.
	Problem error
	RunID   string
	// Follows is the address of its primary, or empty if it is one.
	Follows string
	// Linked means that it receives its primary's writes, and Syncing its snapshot.
	Linked, Syncing, Loading bool
	// Unproven means that it has not been linked since it started, so its data is from a file.
	Unproven bool
	// Empty means that it holds no key, and is loading none.
	Empty bool
	// Logs means that it writes an append-only file.
	Logs bool
	// Keys are those of all its databases.
	Keys     int64
	Priority int64
	// History names the stream of writes that it has up to Offset. That stream branched
	// off from Former at Branch.
	History, Former string
	Offset, Branch  int64
	// OnlyDatabase is the one that has all its keys, or NoDatabase.
	OnlyDatabase int
	// Saved is how far its writes have been copied to a file. The asker knows that, not the server.
	Saved Position
}

// ParseReport reads the fields of INFO.
func ParseReport(info resp.Info) Report {
	r := Report{
		RunID: info["run_id"], Linked: info["master_link_status"] == "up", Syncing: info["master_sync_in_progress"] == "1",
		Loading: info["loading"] == "1" || info["async_loading"] == "1", Priority: defaultPriority, Keys: info.Keys(nil),
		Logs: info["aof_enabled"] == "1", History: info["master_replid"], Offset: info.Number("master_repl_offset"),
		Former: info["master_replid2"], Branch: info.Number("second_repl_offset") - 1,
	}
	if info["role"] == "slave" {
		r.Follows, r.Priority = net.JoinHostPort(info["master_host"], info["master_port"]), info.Number("slave_priority")
		r.Unproven = info.Number("master_link_down_since_seconds") < 0
	}
	r.OnlyDatabase = NoDatabase
	if databases := slices.Collect(maps.Keys(resp.InfoDatabases(info))); len(databases) == 1 {
		r.OnlyDatabase = databases[0]
	}
	r.Empty = !r.Loading && r.Keys == 0
	return r
}

// Answered reports whether the server did.
func (r Report) Answered() bool { return r.Problem == nil }

// Gone reports whether the server's host refused the connection, so that its process has ended.
func (r Report) Gone() bool { return errors.Is(r.Problem, syscall.ECONNREFUSED) }

// Reach is how much of a history the server holds, or -1 if it has another.
func (r Report) Reach(history string) int64 {
	switch {
	case !r.Answered() || r.Loading || history == "":
	case r.History == history:
		return r.Offset
	case r.Former == history:
		return r.Branch
	}
	return -1
}

// InStep reports whether a replica follows a primary, and has caught up with that report of it.
func (r Report) InStep(primary Report) bool {
	return r.Linked && r.History == primary.History && r.Offset >= primary.Offset
}

// Survey is a shard's record with its servers' reports.
type Survey struct {
	state.Group
	// Address is the primary's.
	Address string
	Primary Report
	// Reports are the replicas', in the group's order.
	Reports []Report
}

// AnyFollows reports whether some replica would still copy the primary.
func (s Survey) AnyFollows() bool {
	return slices.ContainsFunc(s.Reports, func(r Report) bool { return r.Linked || r.Syncing || r.Follows == s.Address })
}

// StillIs reports whether a server that was chosen has been the same process since.
func (s Survey) StillIs(candidate int, now Report) bool {
	if candidate == SamePrimary {
		return s.Primary.RunID == now.RunID
	}
	return s.Reports[candidate].RunID == now.RunID
}

// Health says whether a primary can serve, and if not, why.
type Health uint8

// The states of health.
const (
	Healthy Health = iota
	Silent
	Restarted
	Demoted
)

func (a Health) String() string {
	return [...]string{"is sound", "does not answer", "has restarted", "has become a replica"}[a]
}

// Diagnose judges the report of a group's primary.
func Diagnose(group state.Group, primary Report) Health {
	switch {
	case !primary.Answered():
		return Silent
	case primary.RunID != cmp.Or(group.RunID, primary.RunID):
		return Restarted
	case primary.Follows != "":
		return Demoted
	}
	return Healthy
}

// Health is that of the survey's primary.
func (s Survey) Health() Health { return Diagnose(s.Group, s.Primary) }
