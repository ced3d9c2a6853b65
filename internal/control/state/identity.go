package state

import (
	"bytes"
	"encoding/json"
	"slices"

	"keyway/conf"
	"keyway/internal/shard/fence"
)

// Identity tells a pool's servers from all others, whatever the pool is called.
type Identity struct {
	// ID is empty until all the pool's servers have answered at once, and been labelled with it.
	ID string `json:"id,omitempty"`
	// Seeded says that the placement is only the config's word, since not all servers have been seen yet.
	Seeded bool `json:"seeded,omitempty"`
	// Name and Database are the pool's settings at its last start.
	Name     string `json:"name,omitempty"`
	Database int    `json:"database,omitempty"`
	// Listen is noted for embedded shards, which have no address to know a renamed pool by.
	Listen string `json:"listen,omitempty"`
}

// describe notes the settings that the pool is known by.
func (r *Record) describe(pool conf.Pool) {
	if r.Outdated() {
		return
	}
	r.Identity.Name, r.Identity.Database = pool.Name, pool.Database
	if pool.Embedded {
		r.Identity.Listen = pool.Listen.String()
	}
}

// Identify gives the record the ID that its servers are labelled with.
func (r *Record) Identify(id string, pool conf.Pool) {
	r.Identity.ID, r.Identity.Seeded = id, false
	r.describe(pool)
}

// Revision is the record's place among those on the pool's servers.
func (r Record) Revision() fence.Revision {
	return fence.Revision{Epoch: r.Placement.Epoch(), Promotions: r.Promotions, Fence: r.Fence, Serial: r.Serial}
}

// SamePlacement reports whether two records give every key the same owner. Within one
// history the epoch tells; this is for records of two.
func (r Record) SamePlacement(other Record) bool {
	ours, _ := json.Marshal(r.Placement) // A placement always has a JSON form.
	theirs, _ := json.Marshal(other.Placement)
	return bytes.Equal(ours, theirs)
}

// NoteEmptied adds the event of a shard that has lost its data, unless another proxy has.
func (r *Record) NoteEmptied(event Event) error {
	if slices.ContainsFunc(r.Events, func(old Event) bool { return old.RunID == event.RunID && old.Shard == event.Shard }) {
		return ErrUnchanged
	}
	r.Note(event)
	r.keepLeftovers()
	return nil
}

// keepLeftovers calls off the sweep after a move, since a shard has lost its data: what the
// move has left on others may be all there is. Such keys count as misplaced from now on.
func (r *Record) keepLeftovers() {
	if r.Job == nil || r.Job.Move == nil || r.Job.Phase == Sweeping {
		r.Strays, r.Former = nil, nil
	}
}

// Replace puts a new server in the place of a shard's lost one.
func (r *Record) Replace(server Server) {
	r.spareLeftoversOf(server.Name)
	if r.Addresses[server.Name] != server.Address {
		r.Retire(server.Name)
	}
	// The replicas have the lost server's data, which nobody has asked to erase.
	replicas := r.Servers(server.Name)[1:]
	r.SetPrimary(server)
	delete(r.Groups, server.Name)
	for _, address := range slices.DeleteFunc(replicas, func(address string) bool { return address == server.Address }) {
		r.AddReplica(Server{Name: server.Name, Address: address})
	}
	r.Fence++
	r.keepLeftovers()
}
