package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"keyway/conf"
	"keyway/router"
)

// verdict is what a start makes of a config, given the stored record.
//
// Until keys have moved the two must agree on who owns them. Afterwards the config
// is bound to lag, and a restart must still work: it then gets a warning, unless it
// lists a shard that the pool has never had, which can only be meant as an order.
type verdict struct {
	pool               conf.Pool
	refusals, warnings []string
	// reseated are the shards that the config gives a new address, and listed their new replicas.
	reseated, listed []Seat
	// released are the shards that Keyway is no longer to fail over.
	released []string
}

// amend makes the changes that the config asks for, or returns [ErrUnchanged].
func (v verdict) amend(r *Record) error {
	for _, name := range v.released {
		delete(r.Groups, name)
	}
	for _, seat := range v.reseated { // What is known of the former servers says nothing about these.
		delete(r.Groups, seat.Name)
		r.Seat(seat)
	}
	for _, seat := range v.listed {
		r.List(seat)
	}
	before := r.Identity
	if r.describe(v.pool); r.Identity == before && len(v.released)+len(v.reseated)+len(v.listed) == 0 {
		return ErrUnchanged
	}
	return nil
}

func configuredSeat(pool conf.Pool, shard conf.Shard) Seat {
	if pool.Embedded {
		return Seat{Name: shard.Name}
	}
	return Seat{shard.Name, shard.Primary.String()}
}

// judge compares a config with the record. If that is shared, no config changes an
// address: proxies whose configs differ would take turns at it.
func judge(stored Record, pool conf.Pool, shared bool) (v verdict, err error) {
	configured, err := router.New(pool.Routing)
	if err != nil {
		return v, err
	}
	v.pool = pool
	moved := stored.Placement.Epoch() > configured.Epoch() || stored.Job != nil && stored.Job.Move != nil
	switch found := differences(stored.Placement.Spec(), configured.Spec()); {
	case !moved:
		v.refusals = found
	case !pool.Embedded: // A count of embedded shards could not say what the pool has now.
		v.warnings = found
	}
	if stored.Identity.Name != "" {
		v.refusals = append(v.refusals, changed("database", stored.Identity.Database, pool.Database)...)
	}
	names, holders := stored.Shards(), map[string]string{}
	for name := range stored.Addresses {
		for _, address := range stored.Servers(name) {
			holders[address] = name
		}
	}
	for _, shard := range pool.Shards {
		switch {
		case slices.Contains(names, shard.Name):
			v.judgeServers(stored, pool, shard, holders, shared)
		case moved && !slices.ContainsFunc(stored.Retired, func(old Seat) bool { return old.Name == shard.Name }):
			v.refusals = append(v.refusals, fmt.Sprintf("the pool has never had a shard %q", shard.Name))
		}
	}
	if !pool.Failover.ByKeyway() {
		v.released = slices.Collect(maps.Keys(stored.Groups))
	}
	return v, nil
}

// judgeServers lets a config add replicas, but neither remove one nor undo a failover.
// holders names the shard of every stored address.
func (v *verdict) judgeServers(stored Record, pool conf.Pool, shard conf.Shard, holders map[string]string, shared bool) {
	seat, address, followers := configuredSeat(pool, shard), stored.Addresses[shard.Name], shard.Replicas
	_, grouped := stored.Groups[shard.Name]
	listsPrimary := slices.ContainsFunc(shard.Replicas, func(replica conf.Address) bool { return replica.String() == address })
	switch holder, held := holders[seat.Address]; {
	case seat.Address == address:
	case grouped && pool.Failover.ByKeyway() && (holder == seat.Name || listsPrimary):
		followers = shard.Servers()
	case holder == seat.Name:
		v.refusals = append(v.refusals, fmt.Sprintf("the primary of shard %q is %s, and %s has become its replica", seat.Name, address, seat.Address))
	case shared && seat.Address != "" && address != "" || slices.Contains(stored.Retired, seat):
		v.warnings = append(v.warnings, fmt.Sprintf("shard %q is at %s, not at %s", seat.Name, address, seat.Address))
	case held:
		v.refusals = append(v.refusals, fmt.Sprintf("shard %q is now at %s, which holds the keys of shard %q", seat.Name, seat.Address, holder))
	default:
		v.reseated = append(v.reseated, seat)
	}
	if !pool.Failover.ByKeyway() {
		return
	}
	for _, follower := range followers {
		replica := Seat{shard.Name, follower.String()}
		switch holder, held := holders[replica.Address]; {
		case holder == shard.Name && !slices.Contains(v.reseated, seat):
		case held && holder != shard.Name || slices.Contains(stored.Retired, replica):
			v.warnings = append(v.warnings, fmt.Sprintf("%s is no longer a server of shard %q", replica.Address, shard.Name))
		default:
			v.listed = append(v.listed, replica)
		}
	}
}

// Admit returns a record with the changes that a config asks for, or says why the two cannot go together.
func Admit(stored Record, pool conf.Pool, shared bool) (Record, error) {
	verdict, err := judge(stored, pool, shared)
	amended := stored.Clone()
	_ = verdict.amend(&amended) // Unchanged will do.
	return amended, cmp.Or(err, verdict.refusal())
}

// refusal is nil if the config will do.
func (v verdict) refusal() error {
	if len(v.refusals) == 0 {
		return nil
	}
	return fmt.Errorf("the config disagrees with the stored placement about who owns keys:\n  - %s\n"+
		"Restore the config. Then change the placement with `keyway shard add`, `shard remove` or `reshard`, which move the data,\n"+
		"or fill a second pool in another database with `keyway import`",
		strings.Join(abridged(v.refusals), "\n  - "))
}

func (v verdict) warning() string {
	if len(v.warnings) == 0 {
		return ""
	}
	return "the stored placement is served, and the config differs from it (`keyway export --as config` prints one that agrees): " +
		strings.Join(abridged(v.warnings), "; ")
}
