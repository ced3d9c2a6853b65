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

// comparison is what a start makes of a config, given the stored record.
//
// Until keys have moved the two must agree on who owns them. Afterwards the config
// is bound to lag, and a restart must still work: it then gets a warning, unless it
// lists a shard that the pool has never had, which can only be meant as an order.
type comparison struct {
	pool               conf.Pool
	refusals, warnings []string
	// routeAdvice is set if routes are among the refusals or the warnings.
	routeAdvice string
	// readdressed are the shards that the config gives a new address, and listed their new replicas.
	readdressed, listed []Server
	// released are the shards that Keyway is no longer to fail over.
	released []string
}

// amend makes the changes that the config asks for, or returns [ErrUnchanged].
func (v comparison) amend(r *Record) error {
	for _, name := range v.released {
		delete(r.Groups, name)
	}
	for _, server := range v.readdressed { // What is known of the former servers says nothing about these.
		delete(r.Groups, server.Name)
		r.SetPrimary(server)
	}
	for _, server := range v.listed {
		r.AddReplica(server)
	}
	before := r.Identity
	if r.describe(v.pool); r.Identity == before && len(v.released)+len(v.readdressed)+len(v.listed) == 0 {
		return ErrUnchanged
	}
	return nil
}

func configuredServer(pool conf.Pool, shard conf.Shard) Server {
	if pool.Embedded {
		return Server{Name: shard.Name}
	}
	return Server{shard.Name, shard.Primary.String()}
}

// compareConfig checks a config against the record. If that is shared, no config changes an
// address: proxies whose configs differ would take turns at it.
func compareConfig(stored Record, pool conf.Pool, shared bool) (v comparison, err error) {
	configured, err := router.New(pool.Routing)
	if err != nil {
		return v, err
	}
	v.pool = pool
	moved := stored.Placement.Epoch() > configured.Epoch() || stored.Job != nil && stored.Job.Move != nil
	was, now := stored.Placement.Spec(), configured.Spec()
	switch {
	case !moved:
		v.refusals = asEdit.differences(was, now)
	case !pool.Embedded:
		v.warnings = asLag.differences(was, now)
	default: // A count of embedded shards could not say what the pool has now, but a route that it lists should be served.
		was = withRoutesOf(was, now)
		v.warnings = asLag.routeDifferences(was, now)
	}
	v.routeAdvice = routeAdvice(was, now)
	if stored.Identity.Name != "" {
		v.refusals = append(v.refusals, changed(asEdit, "database", stored.Identity.Database, pool.Database)...)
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
			v.compareServers(stored, pool, shard, holders, shared)
		case moved && !slices.ContainsFunc(stored.Retired, func(old Server) bool { return old.Name == shard.Name }):
			v.refusals = append(v.refusals, fmt.Sprintf("the pool has never had a shard %q", shard.Name))
		}
	}
	if !pool.Failover.ByKeyway() {
		v.released = slices.Collect(maps.Keys(stored.Groups))
	}
	return v, nil
}

// compareServers lets a config add replicas, but neither remove one nor undo a failover.
// holders names the shard of every stored address.
func (v *comparison) compareServers(stored Record, pool conf.Pool, shard conf.Shard, holders map[string]string, shared bool) {
	server, address, followers := configuredServer(pool, shard), stored.Addresses[shard.Name], shard.Replicas
	_, grouped := stored.Groups[shard.Name]
	listsPrimary := slices.ContainsFunc(shard.Replicas, func(replica conf.Address) bool { return replica.String() == address })
	switch holder, held := holders[server.Address]; {
	case server.Address == address:
	case grouped && pool.Failover.ByKeyway() && (holder == server.Name || listsPrimary):
		followers = shard.Servers()
	case holder == server.Name:
		v.refusals = append(v.refusals, fmt.Sprintf("the primary of shard %q is %s, and %s has become its replica", server.Name, address, server.Address))
	case shared && server.Address != "" && address != "" || slices.Contains(stored.Retired, server):
		v.warnings = append(v.warnings, fmt.Sprintf("shard %q is at %s, not at %s", server.Name, address, server.Address))
	case held:
		v.refusals = append(v.refusals, fmt.Sprintf("shard %q is now at %s, which holds the keys of shard %q", server.Name, server.Address, holder))
	default:
		v.readdressed = append(v.readdressed, server)
	}
	if !pool.Failover.ByKeyway() {
		return
	}
	for _, follower := range followers {
		replica := Server{shard.Name, follower.String()}
		switch holder, held := holders[replica.Address]; {
		case holder == shard.Name && !slices.Contains(v.readdressed, server):
		case held && holder != shard.Name || slices.Contains(stored.Retired, replica):
			v.warnings = append(v.warnings, fmt.Sprintf("%s is no longer a server of shard %q", replica.Address, shard.Name))
		default:
			v.listed = append(v.listed, replica)
		}
	}
}

// Admit returns a record with the changes that a config asks for, or says why the two cannot go together.
func Admit(stored Record, pool conf.Pool, shared bool) (Record, error) {
	comparison, err := compareConfig(stored, pool, shared)
	amended := stored.Clone()
	_ = comparison.amend(&amended) // Unchanged will do.
	return amended, cmp.Or(err, comparison.refusal())
}

// refusal is nil if the config will do.
func (v comparison) refusal() error {
	if len(v.refusals) == 0 {
		return nil
	}
	return fmt.Errorf("the config disagrees with the stored placement about who owns keys:\n  - %s\n"+
		"Restore the config. Then change the placement with `keyway shard add`, `shard remove` or `reshard`, which move the data,\n"+
		"or fill a second pool in another database with `keyway import`%s",
		strings.Join(firstFew(v.refusals), "\n  - "), v.adviceAfter(".\n"))
}

func (v comparison) warning() string {
	if len(v.warnings) == 0 {
		return ""
	}
	remedy := " (`keyway export --as config` prints one that agrees)"
	if v.pool.Embedded { // Such a pool cannot be exported as a config.
		remedy = ""
	}
	return "the stored placement is served, and the config differs from it" + remedy + ": " +
		strings.Join(firstFew(v.warnings), "; ") + v.adviceAfter(". ")
}

func (v comparison) adviceAfter(separator string) string {
	if v.routeAdvice == "" {
		return ""
	}
	return separator + v.routeAdvice
}
