package backend

import (
	"strconv"

	"keyway/backend/internal/effects"
	"keyway/backend/internal/keyspace"
	"keyway/internal/command"
	"keyway/internal/redis/script"
)

// propagation turns changes into commands for the append-only file and the replicas.
//
// A command that has changed a key is passed on as it came. One whose outcome
// depends on the time, on chance or on having waited names its effect instead, with
// [client.propagateAs]. Expiry and eviction become DEL. Transactions and scripts have
// no effects of their own, only those of their commands.
type propagation struct {
	// targets is the destinations that exist. With none, nothing is encoded.
	targets effects.Targets
	// muted is those that the running script has turned off with redis.set_repl.
	muted effects.Targets
	unit  effects.Unit
	// depth counts the commands that are running, one inside the other.
	depth int
	// hasChanged and isRestated describe the innermost of them.
	hasChanged, isRestated bool
}

// propagates reports whether it is worth building arguments for propagateAs.
func (c *client) propagates() bool { return c.server.propagation.targets != 0 }

// propagateAs passes a command on in place of the running one. Several calls add up.
func (c *client) propagateAs(name string, args ...[]byte) {
	c.propagateOnlyEffects()
	c.server.propagation.add(c.db, script.ToAll, []byte(name), args)
}

// propagateOnlyEffects keeps the running command from being passed on as it came,
// even if it does not go on to call propagateAs.
func (c *client) propagateOnlyEffects() { c.server.propagation.isRestated = true }

func (p *propagation) add(db *keyspace.DB, targets effects.Targets, name []byte, args [][]byte) {
	if targets &= p.targets &^ p.muted; targets != 0 {
		p.unit.Add(db.Index(), targets, name, args)
	}
}

// propagate passes on a change that no command has asked for, such as an expiry.
func (s *Server) propagate(db *keyspace.DB, name string, args ...[]byte) {
	p := &s.propagation
	if p.targets == 0 {
		return
	}
	p.unit.Add(db.Index(), p.targets, []byte(name), args)
	if p.depth == 0 {
		s.emitEffects()
	}
}

// noteEvent hears of every change to a key.
func (s *Server) noteEvent(db *keyspace.DB, key []byte, event keyspace.Event) {
	switch {
	case event.Class&(keyspace.Expired|keyspace.Evicted) != 0:
		s.propagate(db, "DEL", key)
	case event.Class != keyspace.Missed:
		s.propagation.hasChanged = true
	}
}

// noteChange is for a change that is not to a key, and must still be kept.
func (s *Server) noteChange() {
	s.propagation.hasChanged = true
	s.keyspace.CountChanges(1)
}

func (p *propagation) beginCommand() {
	p.depth++
	p.hasChanged, p.isRestated = false, false
}

func (c *client) endCommand(spec *command.Spec, args [][]byte, err error) {
	p := &c.server.propagation
	p.depth--
	if p.targets == 0 {
		return
	}
	if p.hasChanged && !p.isRestated && err == nil && mayWrite(spec) {
		p.add(c.db, script.ToAll, args[0], args[1:])
	}
	p.hasChanged = false
	if p.depth == 0 && !p.unit.Empty() {
		c.server.emitEffects()
	}
}

// emitEffects ends a unit.
func (s *Server) emitEffects() {
	p := &s.propagation
	if p.targets&script.ToFile != 0 {
		s.logEffects(&p.unit)
	}
	if p.targets&script.ToReplicas != 0 {
		s.replicateEffects(&p.unit)
	}
	p.unit.Reset()
}

// decimal spells a number as an argument.
func decimal[Number ~int | ~int64](number Number) []byte {
	return strconv.AppendInt(nil, int64(number), 10)
}
