package hotkey

// What a shard spends, in nanoseconds. Only the ratios matter.
const (
	readCost        = 5000
	readByteCost    = 2
	dumpCost        = 10_000
	dumpByteCost    = 1.25
	restoreCost     = 10_000
	restoreByteCost = 5
)

const (
	// renewAfter is the part of its life after which a copy is checked and extended.
	renewAfter = 0.75
	// keptGenerations take memory at once: old copies outlast the reads on their way.
	keptGenerations = 2
)

// Candidate is a hot key with what relieving it has shown so far.
type Candidate struct {
	Key
	// Changes is how often a second it was changed, by anyone.
	Changes float64
}

// Judge hands out a pool's budgets. Offer it the keys from the hottest down.
type Judge struct {
	settings Settings
	shards   float64
	// What is left of each shard's budgets.
	copyBytes   int
	refillBytes float64
}

// NewJudge starts with full budgets.
func NewJudge(settings Settings, shards int) *Judge {
	settings = settings.WithDefaults()
	return &Judge{settings, float64(shards), settings.CopyBudgetBytes, float64(settings.RefillBytesPerSecond)}
}

// Allowance is the size of the largest key that can still be copied.
func (j *Judge) Allowance() int { return j.copyBytes / keptGenerations }

// Treat decides about a key. A pinned key is relieved whether or not that pays.
func (j *Judge) Treat(key Candidate) Treatment {
	switch {
	case j.settings.Mode <= Detect:
		return Reported
	case j.settings.Excludes(key.Name):
		return Excluded
	}
	// Refills are made on demand, so there are no more of them than reads.
	refills, size := min(max(key.Changes, key.Writes), key.Reads), float64(key.SizeBytes)
	reads := key.Reads
	if refills < 1 && key.Writes < key.Reads { // A key at rest keeps its relief through a lull.
		reads = max(reads, key.PeakRate)
	}
	replyBytes := key.ReadBytes / max(key.Reads, 1)
	perRead := max(readCost+replyBytes*readByteCost, key.ShardTime*1e9/max(key.Rate(), 1))

	if j.settings.Mode == Cache {
		switch {
		case replyBytes > float64(j.settings.CacheBytes):
			return OverBudget
		case !key.Pinned && refills*(dumpCost+perRead) >= reads*perRead:
			return NotWorthIt
		}
		return Cached
	}

	dump, restore := dumpCost+size*dumpByteCost, restoreCost+size*restoreByteCost
	spent := dump/(renewAfter*j.settings.CopyLife.Seconds()) + refills*(dump+j.shards*restore)
	saved := (reads - refills) * perRead * (1 - 1/j.shards) // The read that causes a refill goes to the original.
	switch {
	case key.SizeBytes > j.Allowance():
		return OverBudget
	case !key.Pinned && spent >= saved:
		return NotWorthIt
	case !key.Pinned && refills*size > j.refillBytes:
		return OverBudget
	}
	j.copyBytes -= keptGenerations * key.SizeBytes
	j.refillBytes -= refills * size
	return Copied
}
