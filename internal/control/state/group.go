package state

import (
	"slices"
	"time"

	"keyway/conf"
)

const maxEvents = 32

// Group is what a failover needs to know about a shard with replicas. Its primary is
// among the record's addresses.
type Group struct {
	Replicas []Replica `json:"replicas"`
	// RunID is the primary's process, and History its replication id. Both are empty
	// until it has been seen.
	RunID   string `json:"run_id,omitempty"`
	History string `json:"history,omitempty"`
	// Floor is the offset at which it was promoted. A replica short of that lacks
	// writes that earlier primaries acknowledged.
	Floor int64 `json:"floor,omitempty"`
	// Promotion is the record's count of them when it was promoted.
	Promotion uint64 `json:"promotion,omitempty"`
	// Term is the serial of the record that began the latest attempt to change the
	// servers' roles. Only that attempt may give orders, or store a new primary.
	Term uint64 `json:"term,omitempty"`
}

// Replica is a server that should follow a shard's primary.
type Replica struct {
	Address string       `json:"address"`
	State   ReplicaState `json:"standing"`
	// Sync is its place in the in-sync set, which only the process RunID has.
	Sync  SyncState `json:"sync,omitempty"`
	RunID string    `json:"run_id,omitempty"`
	// Join is the record's count of them when it began to join, for as long as it does.
	Join uint64 `json:"join,omitempty"`
}

// SyncState is a replica's place in its shard's in-sync set.
type SyncState string

const (
	// OutOfSync may lack acknowledged writes, and none waits for it.
	OutOfSync SyncState = ""
	// Joining is waited for, but may lack earlier writes.
	Joining SyncState = "joining"
	// InSync has every acknowledged write.
	InSync SyncState = "in-sync"
)

// Leave takes a replica out of the set.
func (r *Replica) Leave() { r.Sync, r.RunID, r.Join = OutOfSync, "", 0 }

// LeaveAll empties the set.
func (g Group) LeaveAll() {
	for i := range g.Replicas {
		g.Replicas[i].Leave()
	}
}

// Alone reports whether no replica is in sync.
func (g Group) Alone() bool {
	return !slices.ContainsFunc(g.Replicas, func(r Replica) bool { return r.Sync == InSync })
}

// Awaited lists the replicas that must have a write before it is answered.
func (g Group) Awaited() (addresses []conf.Address) {
	for _, replica := range g.Replicas {
		if replica.Sync != OutOfSync {
			addresses = append(addresses, conf.Address{Network: conf.TCP, Addr: replica.Address})
		}
	}
	return addresses
}

// ReplicaState is what a replica has been to the present primary.
type ReplicaState string

const (
	// Listed has never been seen to follow, so any data on it is somebody else's.
	Listed ReplicaState = "listed"
	// Attached has been told to follow, and so may have confirmed writes.
	Attached ReplicaState = "attached"
	// Lapsed was attached, but has been out of step for too long to be promoted.
	Lapsed ReplicaState = "lapsed"
	// Detached served the shard before this primary did, and has been away since.
	Detached ReplicaState = "detached"
)

// Index returns the place of the replica with an address, or -1.
func (g Group) Index(address string) int {
	return slices.IndexFunc(g.Replicas, func(r Replica) bool { return r.Address == address })
}

// Servers lists the addresses of a shard's primary, and then of its replicas.
func (r Record) Servers(shard string) []string {
	addresses := []string{r.Addresses[shard]}
	for _, replica := range r.Groups[shard].Replicas {
		addresses = append(addresses, replica.Address)
	}
	return addresses
}

// Shard returns a shard's servers, of which it has none if it goes by its name.
func (r Record) Shard(name string) (shard conf.Shard, err error) {
	shard = conf.Shard{Name: name, RunID: r.Groups[name].RunID, Promotion: r.Groups[name].Promotion}
	if address := r.Addresses[name]; address != "" {
		shard.Primary, err = conf.ParseAddress(address)
	}
	for _, replica := range r.Groups[name].Replicas {
		shard.Replicas = append(shard.Replicas, conf.Address{Network: conf.TCP, Addr: replica.Address})
	}
	return shard, err
}

// SetGroup stores a group, or drops it if it has no replicas.
func (r *Record) SetGroup(shard string, group Group) {
	if r.Groups == nil {
		r.Groups = map[string]Group{}
	}
	if r.Groups[shard] = group; len(group.Replicas) == 0 {
		delete(r.Groups, shard)
	}
}

// AddReplica gives a shard a new replica.
func (r *Record) AddReplica(server Server) {
	group := r.Groups[server.Name]
	group.Replicas = append(group.Replicas, Replica{Address: server.Address, State: Listed})
	r.SetGroup(server.Name, group)
}

// RemoveReplica takes a replica from its shard, even if a config still lists it.
func (r *Record) RemoveReplica(server Server) {
	group := r.Groups[server.Name]
	group.Replicas = slices.DeleteFunc(group.Replicas, func(replica Replica) bool { return replica.Address == server.Address })
	r.SetGroup(server.Name, group)
	r.retire(server)
}

// Event is a change of a shard's primary, or something else that an operator should know of its servers.
type Event struct {
	Time   time.Time `json:"time"`
	Kind   EventKind `json:"kind"`
	Shard  string    `json:"shard"`
	From   string    `json:"from"`
	To     string    `json:"to"`
	Reason string    `json:"reason,omitempty"`
	// RunID is that of the process which came back empty.
	RunID string `json:"run_id,omitempty"`
}

// EventKind says what brought a change about.
type EventKind string

const (
	// Failover is the promotion of a replica by the proxies' own decision.
	Failover EventKind = "failover"
	// Switchover is a planned one, which loses nothing.
	Switchover EventKind = "switchover"
	// Forced is the operator's promotion of a server in place of a lost primary.
	Forced EventKind = "forced"
	// Restart is a primary that goes on in a new process, since no replica has more.
	Restart EventKind = "restart"
	// Emptied is a primary that has come back without its data.
	Emptied EventKind = "emptied"
	// Alone is a primary that goes on although no replica is in sync any more.
	Alone EventKind = "alone"
	// Saved is a server whose own writes have been copied to a file, so that it can follow the primary.
	Saved EventKind = "saved"
	// Unsaved is one that does not follow yet, because that has failed.
	Unsaved EventKind = "unsaved"
)

// EventKinds lists those that change a primary.
func EventKinds() []EventKind { return []EventKind{Failover, Switchover, Forced, Restart} }

// Note adds an event to the latest.
func (r *Record) Note(event Event) {
	r.Events = lastOf(append(r.Events, event), maxEvents)
	if slices.Contains(EventKinds(), event.Kind) && !r.Outdated() {
		r.Promotions++
	}
}
