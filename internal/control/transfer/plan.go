package transfer

import (
	"errors"
	"fmt"
	"slices"

	"keyway/internal/shard/fence"
)

// Stays is the route of a key that does not move.
const Stays = -1

// defaultMaxSpoolBytes is the bound on spool files for a plan that names none.
const defaultMaxSpoolBytes = 32 << 30

// ErrRestart marks a failure after which a new transfer may succeed: a source was
// flushed, or a server or a link was lost. Sweep the targets before starting it.
var ErrRestart = errors.New("the transfer must start again")

// Target is a server that receives keys. It may be a source as well.
type Target struct {
	Server
	// Fresh makes [Check] refuse the target unless it is empty.
	Fresh bool
	// Libraries gives the target the function libraries of the first source.
	Libraries bool
}

// Plan says which keys go where.
type Plan struct {
	Sources []Server
	Targets []Target
	// Route returns an index into Targets, or [Stays]. It is called concurrently.
	// A key that the source holds without owning it must stay: it is a leftover, or
	// this transfer's own write coming back from a target that is also a source.
	Route func(source int, key []byte) int
	// Shares are those of an [Estimate], and may be nil. They only make [Progress] more exact.
	Shares []float64
	// Databases limits the transfer to some databases. nil means all.
	Databases []int
	// SpoolDir holds files without names, which vanish with the process. The
	// default is the system's folder for temporary files.
	SpoolDir      string
	MaxSpoolBytes int64
	// BytesPerSecond limits what is written to all targets together, except during
	// [Transfer.Finish]. 0 means no limit.
	BytesPerSecond int
	// AllowEviction accepts targets that lack the memory. A key evicted during the
	// transfer is lost, or is left with only what was written to it afterwards.
	AllowEviction bool
	// Merge is for targets that have keys or writers of their own. A key that the source
	// has or writes replaces the target's as a whole, and no other is touched.
	Merge bool
	// KeepSettings leaves a source's repl-diskless-sync-delay alone. Otherwise it is
	// 0 until the snapshot has begun, if the source allows that.
	KeepSettings bool
}

func (p *Plan) route(source, database int, key []byte) int {
	if !includes(p.Databases, database) {
		return Stays
	}
	target := p.Route(source, key)
	if target == Stays || fence.IsReserved(key) {
		return Stays
	}
	return target
}

func includes(databases []int, database int) bool {
	return databases == nil || slices.Contains(databases, database)
}

func restart(cause error) error { return fmt.Errorf("%w: %w", ErrRestart, cause) }
