package proxy

import (
	"fmt"
	"slices"

	"keyway/conf"
	"keyway/internal/redis/command"
	"keyway/proxy/internal/call"
)

// restrictions keep commands out of a pool. They hold for all its clients, and for those of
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

func (r *restrictions) deniesAny() bool { return r != nil && len(r.classes) > 0 }

func (r *restrictions) mayDenyModules() bool {
	return r != nil && slices.ContainsFunc(r.classes, command.Class.ReachesModules)
}

// demand is what restrictions need to know of a command.
type demand struct {
	spec         *command.Spec
	writes       bool
	keys         int
	largestBytes int
}

func demandOf(cmd *call.Call, keys int) demand {
	spec := cmd.Spec
	// A script, or a module's command, is a write unless it says that it is none.
	d := demand{spec: spec, keys: keys, writes: spec.Flags.Has(command.Write) || call.IsOpaque(spec) && !spec.Flags.Has(command.ReadOnly)}
	for _, arg := range cmd.Args[1:] {
		d.largestBytes = max(d.largestBytes, len(arg))
	}
	return d
}

// check does not answer with Redis's READONLY, which makes clients reconnect in search of a primary.
func (r *restrictions) check(d demand) error {
	switch {
	case r == nil, d.spec.Flags.Has(command.NoAuth):
	case r.denied[d.spec.ID], d.spec.ID == command.Other && r.lists(d.spec):
		return fmt.Errorf("NOPERM pool %s denies the '%s' command (deny_commands)", r.pool, d.spec.Name)
	case r.readOnly && d.writes:
		return fmt.Errorf("NOPERM pool %s is read-only, and '%s' may write (read_only)", r.pool, d.spec.Name)
	case r.maxKeys > 0 && d.keys > r.maxKeys:
		return fmt.Errorf("ERR the command has %d keys, and pool %s takes at most %d (max_keys)", d.keys, r.pool, r.maxKeys)
	case r.maxValueBytes > 0 && d.largestBytes > r.maxValueBytes:
		return fmt.Errorf("ERR an argument has %d bytes, and pool %s takes at most %d (max_value_size)", d.largestBytes, r.pool, r.maxValueBytes)
	}
	return nil
}

// meetsRestrictions reports whether any restriction may concern the pool's clients.
func (f *frontend) meetsRestrictions() bool {
	return f.restrictions != nil || f.routesAway && slices.ContainsFunc(f.worker.frontends, func(other *frontend) bool {
		return other.restrictions != nil || other.HasOneDatabase() && !f.HasOneDatabase()
	})
}

// checkRestrictions returns the error for a command that a restriction keeps out.
func (f *frontend) checkRestrictions(cmd *call.Call) error {
	if f.restrictions == nil && !f.routesAway {
		return nil
	}
	d := demandOf(cmd, len(cmd.KeyIndexes()))
	if refusal := f.restrictions.check(d); refusal != nil || !f.routesAway {
		return refusal
	}
	for index, access := range cmd.Spec.Keys(cmd.Args) {
		ofKey := d
		ofKey.writes = d.writes && access.Writes()
		if refusal := f.checkOnRoute(cmd.Args[index], ofKey); refusal != nil {
			return refusal
		}
	}
	return nil
}

// checkOnRoute asks the restrictions of each further pool that a key goes through.
func (f *frontend) checkOnRoute(key []byte, d demand) (refusal error) {
	for p := f.pool; refusal == nil && p.Placement.Shard(key) < 0; {
		p = p.RoutedTo(key)
		refusal = f.worker.frontends[p.Index].restrictions.check(d)
	}
	return refusal
}
