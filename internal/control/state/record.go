package state

import (
	"cmp"
	"crypto/rand"
	"maps"
	"slices"

	"keyway/conf"
	"keyway/router"
)

const (
	maxRetired  = 4096
	maxOutcomes = 16
)

// Record is all that is stored about a pool. It holds no secret.
type Record struct {
	Version  int      `json:"version"`
	Identity Identity `json:"identity,omitzero"`
	// Origin is drawn when the record is seeded, and Serial counts its changes since.
	Origin string `json:"origin"`
	Serial uint64 `json:"serial"`
	// Fence rises with every attempt to hold the pool's keys, when a move begins, and when
	// a lost server is replaced. A proxy may not use a shard that shows a higher number
	// than the record that it has applied.
	Fence uint64 `json:"fence"`
	// Promotions counts the changes of a primary.
	Promotions uint64 `json:"promotions,omitempty"`
	// Joins rises whenever replicas begin to join an in-sync set. A proxy may not use a primary
	// that shows a higher number until it has read the record again.
	Joins uint64 `json:"joins,omitempty"`
	// Overrides counts the changes that were made without etcd, and that must outlast its return.
	Overrides uint64 `json:"overrides,omitempty"`
	// Addresses holds each shard's primary by name, those that a move adds included.
	// Embedded shards have none, nor do those that Sentinels manage: they go by their name.
	Addresses map[string]string `json:"addresses"`
	// Groups are the shards that Keyway fails over, by name.
	Groups map[string]Group `json:"groups,omitempty"`
	// Events are the latest changes of a primary, oldest first.
	Events []Event `json:"events,omitempty"`
	// Decisions are the latest of balancing, oldest first. The list is replaced, never changed.
	Decisions []Decision `json:"decisions,omitempty"`
	// Retired are the removed shards and replaced servers, which a config may still list.
	Retired []Server `json:"retired,omitempty"`
	// Strays are the shards that may hold a move's leftovers: see [Record.Leftovers].
	Strays []string `json:"strays,omitempty"`
	// Former is the other placement of the last move, for as long as that has strays:
	// the old one after a commit, and the intended one after an undo.
	Former   *router.Placement `json:"former,omitempty"`
	Switches Switches          `json:"switches,omitzero"`
	Job      *Job              `json:"job,omitempty"`
	// Rollback is set while the pool has neither its earlier data nor what was to replace
	// that. It is the folder with the former, on the machine of the proxy that saved it.
	// The pool takes no writes meanwhile, since putting that data back would delete them.
	Rollback string `json:"rollback,omitempty"`
	// Outcomes tell how the latest jobs ended, oldest first.
	Outcomes  []Outcome         `json:"outcomes,omitempty"`
	Placement *router.Placement `json:"placement"`
}

// Server is a shard's name and its server's address, which is empty if it is embedded.
type Server struct {
	Name    string `json:"name"`
	Address string `json:"address,omitempty"`
}

// Seed returns the record of a pool's first start.
func Seed(pool conf.Pool) (Record, error) {
	if pool.IsCluster() {
		return Record{Version: formatVersion}, nil
	}
	placement, err := router.New(pool.Routing)
	r := Record{Version: formatVersion, Origin: rand.Text(), Addresses: map[string]string{}, Placement: placement}
	r.Identity.Seeded = true
	r.describe(pool)
	for _, shard := range pool.Shards {
		r.SetPrimary(configuredServer(pool, shard))
		if pool.Failover.ByKeyway() {
			for _, replica := range shard.Replicas {
				r.AddReplica(Server{shard.Name, replica.String()})
			}
		}
	}
	return r, err
}

// Clone returns a record that can be changed without touching r.
func (r Record) Clone() Record {
	r.Addresses, r.Retired, r.Strays = maps.Clone(r.Addresses), slices.Clone(r.Retired), slices.Clone(r.Strays)
	r.Outcomes, r.Switches = slices.Clone(r.Outcomes), r.Switches.clone()
	r.Groups, r.Events = maps.Clone(r.Groups), slices.Clone(r.Events)
	for name, group := range r.Groups {
		group.Replicas = slices.Clone(group.Replicas)
		r.Groups[name] = group
	}
	if r.Job != nil {
		r.Job = new(*r.Job)
	}
	return r
}

// Shards names the placement's shards, then those that a move adds or has yet to empty.
func (r Record) Shards() []string {
	names := r.Placement.Shards()
	if r.Job != nil && r.Job.Move != nil {
		names = append(names, r.Job.Move.Outside...)
	}
	return names
}

// SetPrimary notes where a shard is.
func (r *Record) SetPrimary(server Server) {
	if r.Addresses[server.Name] = server.Address; server.Address == "" {
		delete(r.Addresses, server.Name)
	}
}

// Retire notes that a shard has left its present address, or the pool.
func (r *Record) Retire(name string) { r.retire(Server{name, r.Addresses[name]}) }

func (r *Record) retire(server Server) {
	if !slices.Contains(r.Retired, server) {
		r.Retired = lastOf(append(r.Retired, server), maxRetired)
	}
}

func lastOf[T any](list []T, count int) []T { return list[max(0, len(list)-count):] }

// compare orders records of one origin. The serial alone would do, but for a store
// that was restored from a backup and has been changed since, and for overrides.
func (r Record) compare(other Record) int {
	return cmp.Or(cmp.Compare(r.Placement.Epoch(), other.Placement.Epoch()), cmp.Compare(r.Fence, other.Fence),
		cmp.Compare(r.Overrides, other.Overrides), cmp.Compare(r.Serial, other.Serial))
}

// Same reports whether two records of one origin are at the same point of its history.
func (r Record) Same(other Record) bool { return r.compare(other) == 0 }
