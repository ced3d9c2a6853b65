package conf

import "slices"

// MirrorUser is whom rate limits and shedding take a mirrored command to come from.
const MirrorUser = "mirror"

// Mirror says which of a pool's commands are repeated on another pool.
type Mirror struct {
	// Pool is empty if there is no mirror.
	Pool string
	// Share is the part of the keys that is mirrored, above 0 and up to 1.
	Share    float64
	Commands MirrorCommands
}

// MirrorCommands is the kind of commands that a mirror gets.
type MirrorCommands string

// The kinds, as the setting spells them.
const (
	MirrorReads  MirrorCommands = "reads"
	MirrorWrites MirrorCommands = "writes"
	MirrorBoth   MirrorCommands = "both"
)

func (c MirrorCommands) String() string { return string(c) }

func (m *Mirror) decode(s setting) error {
	*m = Mirror{Share: 1, Commands: MirrorReads}
	err := fields{
		"pool":     name(&m.Pool),
		"share":    percentage(&m.Share),
		"commands": oneOf(&m.Commands, byName(MirrorReads, MirrorWrites, MirrorBoth)),
	}.decode(s)
	if err == nil && m.Pool == "" {
		return s.at("pool").errorf("missing; name the pool that gets the copies")
	}
	return err
}

// checkMirror refuses what the file alone shows to be wrong. Two names for one
// server are for the running proxy to find.
func (l *loader) checkMirror(p *placedPool) error {
	place := p.place.at("mirror.pool")
	switch target := p.Mirror.Pool; {
	case target == "":
		return nil
	case target == p.Name:
		return place.errorf("a pool cannot be its own mirror")
	case len(l.reachedFrom(target)) == 0:
		return place.errorf("there is no pool %q", target)
	case p.Mirror.Commands == MirrorReads:
		return nil
	}
	const harm = "so mirrored writes would be applied twice; mirror only reads, or give the mirror servers or a database of its own"
	for _, ours := range l.reachedFrom(p.Name) {
		for _, theirs := range l.reachedFrom(p.Mirror.Pool) {
			if ours == theirs {
				return place.errorf("through routes, both pools keep keys in pool %q, %s", ours.Name, harm)
			}
			for _, address := range ours.listedServers() {
				if ours.Database == theirs.Database && slices.Contains(theirs.listedServers(), address) {
					return place.errorf("pools %q and %q both use %s, %s", ours.Name, theirs.Name, address, harm)
				}
			}
		}
	}
	return nil
}

// reachedFrom lists a pool, and those that its routes lead to at any remove.
func (l *loader) reachedFrom(name string) (reached []*placedPool) {
	for names := []string{name}; len(names) > 0; names = names[1:] {
		index := slices.IndexFunc(l.pools, func(p placedPool) bool { return p.Name == names[0] })
		if index < 0 || slices.Contains(reached, &l.pools[index]) {
			continue
		}
		reached = append(reached, &l.pools[index])
		for _, route := range l.pools[index].Routing.Routes {
			names = append(names, route.Pool)
		}
	}
	return reached
}

func (p *placedPool) listedServers() []Address {
	servers := slices.Clone(p.Cluster)
	for _, shard := range p.Shards {
		servers = append(servers, shard.Servers()...)
	}
	return slices.DeleteFunc(servers, func(address Address) bool { return address.Addr == "" })
}
