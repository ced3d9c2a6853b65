package proxy

import (
	"fmt"
	"slices"

	"keyway/conf"
	"keyway/internal/command"
)

// restrictions are a pool's guards. They hold for all its clients, and for those of
// other pools whose keys a route brings here.
type restrictions struct {
	pool          string
	classes       []command.Class
	denied        []bool // by command ID, from classes
	readOnly      bool
	maxValueBytes int
	maxKeys       int
}

// newRestrictions returns nil if there are none.
func newRestrictions(config conf.Pool) (*restrictions, error) {
	s := config.Security
	if len(s.DenyCommands) == 0 && !s.ReadOnly && s.MaxValueBytes == 0 && s.MaxKeys == 0 {
		return nil, nil
	}
	r := &restrictions{pool: config.Name, denied: make([]bool, command.Count()), readOnly: s.ReadOnly, maxValueBytes: s.MaxValueBytes, maxKeys: s.MaxKeys}
	for _, name := range s.DenyCommands {
		class, ok := command.ClassNamed(name)
		if !ok {
			return nil, fmt.Errorf("deny_commands: %q is not a command or a category", name)
		}
		r.classes = append(r.classes, class)
	}
	for spec := range command.All() {
		r.denied[spec.ID] = r.lists(spec)
	}
	return r, nil
}

func (r *restrictions) lists(spec *command.Spec) bool {
	return slices.ContainsFunc(r.classes, func(class command.Class) bool { return class.Contains(spec) })
}

// demand is what the guards need to know of a command.
type demand struct {
	spec         *command.Spec
	writes       bool
	keys         int
	largestBytes int
}

func demandOf(cmd call, keys int) demand {
	spec := cmd.spec
	// A script, or a module's command, is a write unless it says that it is none.
	d := demand{spec: spec, keys: keys, writes: spec.Flags.Has(command.Write) || isOpaque(spec) && !spec.Flags.Has(command.ReadOnly)}
	for _, arg := range cmd.args[1:] {
		d.largestBytes = max(d.largestBytes, len(arg))
	}
	return d
}

// refusal is not Redis's READONLY, which makes clients reconnect in search of a primary.
func (r *restrictions) refusal(d demand) string {
	switch {
	case r == nil, d.spec.Flags.Has(command.NoAuth):
	case r.denied[d.spec.ID], d.spec.ID == command.Other && r.lists(d.spec):
		return fmt.Sprintf("NOPERM pool %s denies the '%s' command (deny_commands)", r.pool, d.spec.Name)
	case r.readOnly && d.writes:
		return fmt.Sprintf("NOPERM pool %s is read-only, and '%s' may write (read_only)", r.pool, d.spec.Name)
	case r.maxKeys > 0 && d.keys > r.maxKeys:
		return fmt.Sprintf("ERR the command has %d keys, and pool %s takes at most %d (max_keys)", d.keys, r.pool, r.maxKeys)
	case r.maxValueBytes > 0 && d.largestBytes > r.maxValueBytes:
		return fmt.Sprintf("ERR an argument has %d bytes, and pool %s takes at most %d (max_value_size)", d.largestBytes, r.pool, r.maxValueBytes)
	}
	return ""
}

// meetsRestrictions reports whether any guard may concern the pool's clients.
func (p *pool) meetsRestrictions() bool {
	return p.restrictions != nil || p.routesAway && slices.ContainsFunc(p.worker.pools, func(other *pool) bool { return other.restrictions != nil })
}

// guardRefusal returns the error for a command that a guard keeps out, or nothing.
func (c *client) guardRefusal(cmd call) string {
	p := c.pool
	if p.restrictions == nil && !p.routesAway {
		return ""
	}
	d := demandOf(cmd, len(c.keyIndexes(cmd)))
	if refusal := p.restrictions.refusal(d); refusal != "" || !p.routesAway {
		return refusal
	}
	for index, access := range cmd.spec.Keys(cmd.args) {
		ofKey := d
		ofKey.writes = d.writes && access.Writes()
		if refusal := p.refusalOnRoute(cmd.args[index], ofKey); refusal != "" {
			return refusal
		}
	}
	return ""
}

// refusalOnRoute asks the guards of each further pool that a key goes through.
func (p *pool) refusalOnRoute(key []byte, d demand) (refusal string) {
	for refusal == "" && p.placement.Shard(key) < 0 {
		p = p.routedPool(key)
		refusal = p.restrictions.refusal(d)
	}
	return refusal
}
