package command

import "keyway/internal/redis/resp"

// FromInfo describes a command outside the table, such as a module's, from its
// entry in a server's reply to COMMAND INFO. Its ID is [Other]. It returns nil
// if the server does not know the command either.
func FromInfo(info resp.Value) *Spec {
	const name, arity, flags, firstKey, lastKey, keyStep = 0, 1, 2, 3, 4, 5
	fields := info.Elements
	if len(fields) <= keyStep {
		return nil
	}
	r := record{name: fields[name].String(), arity: int(fields[arity].Int)}
	for _, flag := range fields[flags].Elements {
		r.flags |= Flags(namedBit(flag.String(), flagNames))
	}
	if first := int(fields[firstKey].Int); first > 0 {
		r.keys = span(first, int(fields[lastKey].Int), max(int(fields[keyStep].Int), 1), updates)
	}
	switch {
	case r.flags.Has(Admin), r.keys == nil && !r.flags.Has(MovableKeys):
		// Without a key, the answer of one shard would pass for the pool's.
		r.routing = refused
	case r.flags.Has(Blocking):
		r.routing = blocking
	}
	return r.spec()
}
