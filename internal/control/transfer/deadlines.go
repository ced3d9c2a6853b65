package transfer

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

// A target expires a copy by its own clock, and the stream reaches it late:
//
//	source: SET k 1 PXAT 100 ... at 99: INCR k, PERSIST k     k = 2, for good
//	target: SET k 1 PXAT 100 ... at 101: INCR k, PERSIST k    k = 1
//
// So the deadlines given to targets are remembered, and a write that the target
// ran after the deadline of its key or field makes the key dirty. Remembering a
// deadline that is gone, or too early a one, only costs a needless copy.

// moment is a Unix time in milliseconds.
type moment int64

const (
	never   moment = 0
	longAgo moment = 1
)

func (m moment) passedAt(now moment) bool { return m != never && m <= now }

func earlier(a, b moment) moment {
	if a == never || b == never {
		return max(a, b)
	}
	return min(a, b)
}

func parseMoment(digits []byte) moment {
	millis, _ := resp.ParseInt(digits)
	return max(moment(millis), longAgo)
}

// parseTime reads the reply to TIME. Anything else makes every deadline past.
func parseTime(reply []byte) moment {
	value, _ := resp.Decode(reply)
	if len(value.Elements) != 2 {
		return math.MaxInt64
	}
	seconds, _ := resp.ParseInt(value.Elements[0].Text)
	micros, _ := resp.ParseInt(value.Elements[1].Text)
	return moment(seconds*1000 + micros/1000)
}

// lifetime holds the deadlines of one key.
type lifetime struct {
	key    moment
	fields map[string]fieldLife
}

type fieldLife struct {
	deadline moment
	// exists is false when in doubt: servers replicate a deadline for all the fields
	// that a command named, even those that the hash lacks.
	exists bool
}

// deadlines has the keys of one database that have any.
type deadlines map[string]lifetime

func (d deadlines) set(key []byte, life lifetime) {
	if life.key == never && len(life.fields) == 0 {
		delete(d, string(key))
	} else {
		d[string(key)] = life
	}
}

func (life *lifetime) setField(field []byte, deadline moment, exists bool) {
	if life.fields == nil {
		life.fields = map[string]fieldLife{}
	}
	life.fields[string(field)] = fieldLife{deadline, exists || life.fields[string(field)].exists}
}

// lastFieldSample is how many fields are asked for a bound on the last to expire.
const lastFieldSample = 16

// lastField is a moment no later than the one at which the last field expires.
func (life lifetime) lastField() moment {
	first, last, asked := never, never, 0
	for _, field := range life.fields {
		if asked++; asked > lastFieldSample {
			return cmp.Or(last, longAgo)
		}
		first = earlier(first, field.deadline)
		if field.exists {
			last = max(last, field.deadline)
		}
	}
	return cmp.Or(last, first)
}

// risk is the first moment at which the key, or a field among args, may be gone.
// shared is for a write that carries one key's value to another.
func (life lifetime) risk(args [][]byte, shared bool) moment {
	risk := life.key
	if len(life.fields) == 0 {
		return risk
	}
	if life.key != never || shared {
		// A hash goes with its last field. A write then brings it back without its
		// deadline, and a COPY of it leaves the destination as it was.
		risk = earlier(risk, life.lastField())
	}
	for _, arg := range args {
		risk = earlier(risk, life.fields[string(arg)].deadline)
	}
	return risk
}

// follow notes what a replayed write does to deadlines, and returns the moment
// before which the target must run it. Servers replicate every deadline as an
// absolute time in milliseconds.
func (d deadlines) follow(w *write) (risk moment) {
	args, key := w.args, w.keys[0].name
	life := d[string(key)]
	switch w.spec.Name {
	case "set":
		if len(args) == 3 || len(args) == 5 && is(args[3], "pxat") {
			d.set(key, lifetime{key: optionalDeadline(args[3:])})
			return never
		}
	case "hdel":
		life.forget(args[2:], 1)
		d.set(key, life)
		return never
	case "hset", "hmset":
		risk = life.risk(nil, false)
		life.forget(args[2:], 2)
		d.set(key, life)
		return risk
	}
	for _, k := range w.keys {
		risk = earlier(risk, d[string(k.name)].risk(args[1:], len(w.keys) > 1))
	}

	switch w.spec.Name {
	case "pexpireat":
		life.key = parseMoment(args[2])
	case "persist":
		life.key = never
	case "rename", "renamenx":
		delete(d, string(key))
		key = w.keys[1].name
	case "copy":
		key, life.fields = w.keys[1].name, maps.Clone(life.fields)
	case "hpexpireat", "hpersist", "hsetex":
		life.followFields(w.spec.Name, args[2:])
	case "set", "msetex":
		// The options follow the last key and its value.
		if options := args[w.keys[len(w.keys)-1].index+2:]; find(options, "keepttl") < 0 {
			for _, k := range w.keys {
				d.set(k.name, lifetime{key: optionalDeadline(options)})
			}
		}
		return risk
	default:
		for _, k := range w.keys {
			if k.access.Replaces() {
				delete(d, string(k.name))
			}
		}
		return risk
	}
	d.set(key, life)
	return risk
}

// isExpiry reports whether a write is, to all appearances, the source's own deletion
// of a key or of fields whose time is up.
func (f *follower) isExpiry(w *write) bool {
	const clockSlack = time.Minute
	var deadline moment
	switch name := w.spec.Name; {
	case (name == "del" || name == "unlink") && len(w.keys) == 1:
		life := f.deadlinesOf(f.database)[string(w.args[1])]
		deadline = earlier(life.key, life.lastField())
	case name == "hdel":
		deadline = f.deadlinesOf(f.database)[string(w.args[1])].fields[string(w.args[2])].deadline
	}
	return deadline != never && deadline.passedAt(moment(time.Now().Add(clockSlack).UnixMilli()))
}

func (life *lifetime) forget(fields [][]byte, step int) {
	for i := 0; i < len(fields) && len(life.fields) > 0; i += step {
		delete(life.fields, string(fields[i]))
	}
}

// followFields takes the arguments after the key: options, FIELDS, a count, and the fields.
func (life *lifetime) followFields(name string, args [][]byte) {
	keyword := find(args, "fields")
	if keyword < 0 || keyword+2 > len(args) {
		return
	}
	step := 1
	if name == "hsetex" {
		step = 2
	}
	count, _ := resp.ParseInt(args[keyword+1])
	end := min(keyword+2+step*int(count), len(args))
	fields, options := args[keyword+2:end], slices.Concat(args[:keyword], args[end:])

	deadline, conditional := optionalDeadline(options), false
	if name == "hpexpireat" {
		deadline, conditional = parseMoment(args[0]), len(options) > 1
	}
	if deadline == never {
		if find(options, "keepttl") < 0 {
			life.forget(fields, step)
		}
		return
	}
	exist := name == "hsetex" || len(fields) == 1 // A command that changes nothing is not replicated.
	for i := 0; i < len(fields); i += step {
		if conditional { // The stream does not say for which fields the condition held.
			life.setField(fields[i], earlier(deadline, life.fields[string(fields[i])].deadline), exist)
		} else {
			life.setField(fields[i], deadline, exist)
		}
	}
}

func optionalDeadline(options [][]byte) moment {
	if index := find(options, "pxat"); index >= 0 && index+1 < len(options) {
		return parseMoment(options[index+1])
	}
	return never
}

func is(arg []byte, keyword string) bool { return command.Is(arg, keyword) }

func find(args [][]byte, keyword string) int {
	return slices.IndexFunc(args, func(arg []byte) bool { return is(arg, keyword) })
}
