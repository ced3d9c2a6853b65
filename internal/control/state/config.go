package state

import (
	"fmt"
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
	refusals, warnings []string
	// reseated are the shards that the config gives a new address.
	reseated []Seat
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
	moved := stored.Placement.Epoch() > configured.Epoch() || stored.Job != nil && stored.Job.Move != nil
	switch found := differences(stored.Placement.Spec(), configured.Spec()); {
	case !moved:
		v.refusals = found
	case !pool.Embedded: // A count of embedded shards could not say what the pool has now.
		v.warnings = found
	}
	names, holders := stored.Shards(), map[string]string{}
	for name, address := range stored.Addresses {
		holders[address] = name
	}
	for _, shard := range pool.Shards {
		seat, address := configuredSeat(pool, shard), stored.Addresses[shard.Name]
		switch holder, held := holders[seat.Address]; {
		case !slices.Contains(names, seat.Name):
			if moved && !slices.ContainsFunc(stored.Retired, func(old Seat) bool { return old.Name == seat.Name }) {
				v.refusals = append(v.refusals, fmt.Sprintf("the pool has never had a shard %q", seat.Name))
			}
		case seat.Address == address:
		case shared || slices.Contains(stored.Retired, seat):
			v.warnings = append(v.warnings, fmt.Sprintf("shard %q is at %s, not at %s", seat.Name, address, seat.Address))
		case held:
			v.refusals = append(v.refusals, fmt.Sprintf("shard %q is now at %s, which holds the keys of shard %q", seat.Name, seat.Address, holder))
		default:
			v.reseated = append(v.reseated, seat)
		}
	}
	return v, nil
}

// refusal is nil if the config will do. place is where the record is stored.
func (v verdict) refusal(place string) error {
	if len(v.refusals) == 0 {
		return nil
	}
	return fmt.Errorf("the config disagrees with the stored placement about who owns keys:\n  - %s\n"+
		"Restore the config, and make the change with `keyway shard add`, `shard remove` or `reshard`, which move the data.\n"+
		"Or delete %s to accept the remapping: no data moves, so keys that change owner will seem to be gone",
		strings.Join(abridged(v.refusals), "\n  - "), place)
}

func (v verdict) warning() string {
	if len(v.warnings) == 0 {
		return ""
	}
	return "the stored placement is served, and the config differs from it (`keyway export --as config` prints one that agrees): " +
		strings.Join(abridged(v.warnings), "; ")
}
