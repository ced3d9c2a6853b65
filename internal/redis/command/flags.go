package command

import "slices"

// Flags are Redis's command flags, and two of Keyway's.
type Flags uint32

// The flags, in the order in which COMMAND lists them.
const (
	Write Flags = 1 << iota
	ReadOnly
	DenyOOM
	Module
	Admin
	PubSub
	NoScript
	Blocking
	Loading
	Stale
	SkipMonitor
	SkipSlowlog
	Asking
	Fast
	NoAuth
	NoMandatoryKeys
	NoAsyncLoading
	NoMulti
	MovableKeys
	AllowBusy
	// Newer marks a command that Redis gained after 7.2.
	Newer
	// Unlisted marks a newer command that the store lacks, because neither its files nor a Redis 7.2
	// replica could hold the outcome. The proxy routes it, but like a module's lists it only if a shard has it.
	Unlisted
)

var flagNames = []string{
	"write", "readonly", "denyoom", "module", "admin", "pubsub", "noscript", "blocking", "loading", "stale",
	"skip_monitor", "skip_slowlog", "asking", "fast", "no_auth", "no_mandatory_keys", "no_async_loading",
	"no_multi", "movablekeys", "allow_busy",
}

// Has reports whether any of the wanted flags is set.
func (f Flags) Has(wanted Flags) bool { return f&wanted != 0 }

// Names lists the flags as COMMAND does.
func (f Flags) Names() []string { return bitNames(uint32(f), flagNames) }

// Categories is a set of ACL categories.
type Categories uint32

const (
	catKeyspace Categories = 1 << iota
	catRead
	catWrite
	catSet
	catSortedSet
	catList
	catHash
	catString
	catArray
	catBitmap
	catHyperLogLog
	catGeo
	catStream
	catPubSub
	catAdmin
	catFast
	catSlow
	catBlocking
	catDangerous
	catConnection
	catTransaction
	catScripting

	// AllCategories holds every category.
	AllCategories Categories = 1<<iota - 1
)

var categoryNames = []string{
	"keyspace", "read", "write", "set", "sortedset", "list", "hash", "string", "array", "bitmap", "hyperloglog",
	"geo", "stream", "pubsub", "admin", "fast", "slow", "blocking", "dangerous", "connection", "transaction",
	"scripting",
}

// CategoryNamed returns the category with a lower-case name, or none.
func CategoryNamed(name string) Categories { return Categories(namedBit(name, categoryNames)) }

// Names lists the categories, without the @ that COMMAND puts in front.
func (c Categories) Names() []string { return bitNames(uint32(c), categoryNames) }

// withImplied adds the categories that follow from a command's flags.
func (c Categories) withImplied(flags Flags) Categories {
	for flag, implied := range map[Flags]Categories{
		Write: catWrite, Admin: catAdmin | catDangerous, PubSub: catPubSub, Blocking: catBlocking, Fast: catFast,
	} {
		if flags.Has(flag) {
			c |= implied
		}
	}
	if flags.Has(ReadOnly) && c&catScripting == 0 {
		c |= catRead
	}
	if c&catFast == 0 {
		c |= catSlow
	}
	return c
}

func bitNames(bits uint32, names []string) (set []string) {
	for bit, name := range names {
		if bits&(1<<bit) != 0 {
			set = append(set, name)
		}
	}
	return set
}

func namedBit(name string, names []string) uint32 {
	if bit := slices.Index(names, name); bit >= 0 {
		return 1 << bit
	}
	return 0
}
