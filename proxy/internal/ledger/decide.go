package ledger

import "slices"

// Decision is what to do about one slot, whose writer has been shut out of the shards.
type Decision struct {
	// Latest is the slot's newest record.
	Latest Record
	// Apply names the shards whose intent is to be applied now.
	Apply []string
	// Waiting names the shards that must be read before the transaction is over. Until then, the keys
	// of the commands InDoubt stay claimed, and no record may be deleted.
	Waiting []string
	InDoubt []byte
	// Remaining are the commands to go on with, once every part is applied and no shard is waited for.
	Remaining []byte
}

// Decide takes a slot's record on each shard that has one, and the shards that could not be read.
func Decide(found map[string]Record, unread []string) (d Decision) {
	for _, record := range found {
		if record.After(d.Latest) {
			d.Latest = record
		}
	}
	var intents []string
	whole := true
	for _, shard := range d.Latest.Shards {
		switch record, has := found[shard]; {
		case slices.Contains(unread, shard):
			d.Waiting = append(d.Waiting, shard)
		case !has:
			whole = false
		case record.IsIntent(d.Latest.Serial):
			intents = append(intents, shard)
		}
	}
	if d.Latest.Applied {
		d.Apply, d.Remaining = intents, d.Latest.Rest
	} else {
		d.Remaining = d.Latest.Redo
	}
	// With no mark in sight, one may still lie on a shard that is away, and promise the rest.
	if len(d.Waiting) > 0 {
		d.InDoubt = slices.Concat(d.Latest.Redo, d.Latest.Rest)
		for _, shard := range intents {
			if !d.Latest.Applied {
				d.InDoubt = append(d.InDoubt, found[shard].Part...)
			}
		}
	}
	// A step's records are deleted only after the last step, so these are what an old snapshot has brought back.
	if !whole {
		d.Remaining = nil
	}
	return d
}

// IsIntent reports whether the part with a serial has yet to be applied where the record lies.
func (r Record) IsIntent(serial uint64) bool { return r.Serial == serial && !r.Applied }

// Unsettled returns the shards on which no command may run after an attempt at recovery: those that a transaction waits for,
// those on which a proxy that is taken for dead can still act, and those that have not been read. These may have half a script.
func Unsettled(unfenced, unread, waiting []string) []string {
	shards := slices.Concat(unfenced, unread, waiting)
	slices.Sort(shards)
	return slices.Compact(shards)
}
