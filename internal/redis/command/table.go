package command

import (
	"iter"
	"slices"
	"strings"
)

// record is a line of the table. A subcommand follows its container.
type record struct {
	name       string
	arity      int
	flags      Flags
	categories Categories // beyond those that the flags imply
	keys       []keySpec
	routing    routing
}

type routing struct {
	route Route
	merge Merge
}

var (
	byKeys      = routing{route: RouteKeys}
	fanOutArray = routing{RouteFanOut, MergeArray}
	fanOutOK    = routing{RouteFanOut, MergeOK}
	fanOutSum   = routing{RouteFanOut, MergeSum}
	blocking    = routing{route: RouteBlocking}
	everyShard  = routing{route: RouteEveryShard}
	transaction = routing{route: RouteTransaction}
	pubSub      = routing{route: RoutePubSub}
	local       = routing{route: RouteLocal}
	refused     = routing{route: RouteRefused}
)

type group struct {
	name    string
	records []record
}

// specs is indexed by ID.
var specs = buildSpecs([]group{
	{"generic", genericCommands},
	{"string", stringCommands},
	{"bitmap", bitmapCommands},
	{"hyperloglog", hyperLogLogCommands},
	{"list", listCommands},
	{"hash", hashCommands},
	{"set", setCommands},
	{"sorted-set", sortedSetCommands},
	{"geo", geoCommands},
	{"stream", streamCommands},
	{"array", arrayCommands},
	{"bloom", bloomCommands},
	{"connection", connectionCommands},
	{"transactions", transactionCommands},
	{"pubsub", pubSubCommands},
	{"scripting", scriptingCommands},
	{"server", serverCommands},
	{"cluster", clusterCommands},
})

func buildSpecs(groups []group) []*Spec {
	built := []*Spec{Other: {Name: "other"}}
	var container *Spec
	for _, group := range groups {
		for _, r := range group.records {
			spec := r.spec()
			spec.ID, spec.Group = ID(len(built)), group.name
			if strings.Contains(r.name, "|") {
				spec.Parent, container.Subcommands = container, append(container.Subcommands, spec)
			} else {
				container = spec
			}
			built = append(built, spec)
		}
	}
	return built
}

func (r record) spec() *Spec {
	s := &Spec{
		Name: r.name, Arity: r.arity, Flags: r.flags, Categories: r.categories.withImplied(r.flags),
		Route: r.routing.route, Merge: r.routing.merge, keys: r.keys,
	}
	for _, k := range r.keys {
		if k.search != searchSpan {
			s.Flags |= MovableKeys
		}
		switch {
		case k.last == 0:
		case s.FirstKey == 0:
			s.FirstKey, s.LastKey, s.KeyStep = k.first, k.last, k.step
		default:
			s.LastKey = k.last
		}
	}
	s.singleKey = s.HasKeys() && s.FirstKey == 1 && s.LastKey == 1 && !s.Flags.Has(MovableKeys) && !s.Accepts(1)
	return s
}

// Count is one more than the highest ID.
func Count() int { return len(specs) }

// ByID returns the command with an ID below [Count].
func ByID(id ID) *Spec { return specs[id] }

// All yields every command and subcommand of the table, family by family.
func All() iter.Seq[*Spec] { return slices.Values(specs[Other+1:]) }
