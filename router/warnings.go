package router

import (
	"fmt"
	"slices"
)

func (p *Plan) warnings() []string {
	warnings := p.partings()
	if prefix, found := p.from.changesPool(p.to); found {
		warnings = append(warnings, fmt.Sprintf("keys that start with %q change pools, and no move takes them along", prefix))
	}
	if idle := p.to.idleShards(); len(idle) > 0 {
		remedy := "reshard to more partitions"
		if p.to.spec.Strategy == Range {
			remedy = "split a range"
		}
		warnings = append(warnings, fmt.Sprintf("these shards will own no keys: %q; %s to give them some", idle, remedy))
	}
	return warnings
}

// partings describes the keys for which [Placement.Together] turns false.
func (p *Plan) partings() []string {
	was, now := p.from.spec, p.to.spec
	needed := fmt.Sprintf("afterwards they need the same %q hash tag", now.tag())
	if now.tag() == "" {
		needed = "afterwards they cannot, since the pool has no hash tag"
	}
	switch {
	case len(now.Shards) == 1, now.Strategy == Random, was.Twemproxy && now.Twemproxy && len(p.Sources()) == 0:
		return nil
	case now.Twemproxy && len(p.Sources()) > 0:
		return []string{"keys that share a command only because they share a shard may be parted"}
	case now.Twemproxy:
		return nil
	case len(was.Shards) == 1:
		return []string{"with one shard, any keys may share a script or a transaction even under cross_shard_writes: false; " + needed}
	case was.Twemproxy:
		return []string{"under twemproxy's rules, keys on the same shard may share a command or script; " + needed}
	}
	var partings []string
	if was.tag() != now.tag() && (was.tag() != "" || was.NumericID) {
		partings = append(partings, "the hash tag changes, which parts keys that may share a command today; "+needed)
	}
	if was.NumericID && !now.NumericID {
		partings = append(partings, "keys with the same numeric id may share a command today; "+needed)
	}
	for _, prefix := range routePrefixes(p.from, p.to) {
		switch before, after := p.from.pins(prefix), p.to.pins(prefix); {
		case before && !after && p.to.routes.match([]byte(prefix)) != nil: // A shorter route keeps them together.
		case before && !after:
			partings = append(partings, fmt.Sprintf("the route for %q lets its keys share a command today; %s", prefix, needed))
		case after && !before:
			partings = append(partings, fmt.Sprintf("keys under the new route for %q stay together only with each other, whatever their hash tags", prefix))
		}
	}
	return partings
}

// pins reports whether there is a route to a shard for exactly this prefix.
func (p *Placement) pins(prefix string) bool {
	route := p.routes.match([]byte(prefix))
	return route != nil && route.Prefix == prefix && route.Shard != ""
}

func (p *Placement) idleShards() (names []string) {
	for i, count := range p.PartitionCounts() {
		name := p.spec.Shards[i].Name
		if count == 0 && !slices.ContainsFunc(p.spec.Routes, func(route Route) bool { return route.Shard == name }) {
			names = append(names, name)
		}
	}
	return names
}
