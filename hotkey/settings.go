package hotkey

import (
	"cmp"
	"slices"
	"strings"
	"time"
)

// Settings says which keys are hot and what relieving them may cost. Apart from
// Mode, a zero stands for the default.
type Settings struct {
	Mode Mode
	// ModeIsDefault means that nobody has chosen Mode. Reads are then relieved only where that is exact.
	ModeIsDefault bool

	// A key is hot by any one of Rate, Share, BytesPerSecond and ShardTime. Share
	// is of its shard's requests, and counts from MinRate requests a second.
	// ShardTime is the part of every second that the shard spends on the key.
	Rate, MinRate, BytesPerSecond int
	Share, ShardTime              float64
	// CoolAfter is how long a hot key stays so below half of every threshold.
	CoolAfter time.Duration
	// Exclude lists the prefixes of keys that are reported but never relieved.
	Exclude []string

	// CopyLife is the longest that a copy is used without a look at the original.
	CopyLife time.Duration
	// CopyBudgetBytes and RefillBytesPerSecond hold for each shard.
	CopyBudgetBytes, RefillBytesPerSecond int
	// Database holds the copies. The default is the shards' last.
	Database int
	// CacheBytes bounds the replies that [Cache] keeps.
	CacheBytes int

	// A key is big past either of these.
	BigBytes, BigMembers int
}

// WithDefaults fills in what has been left zero.
func (s Settings) WithDefaults() Settings {
	s.Rate = cmp.Or(s.Rate, 5000)
	s.MinRate = cmp.Or(s.MinRate, 100)
	s.BytesPerSecond = cmp.Or(s.BytesPerSecond, 10<<20)
	s.Share = cmp.Or(s.Share, 0.005)
	s.ShardTime = cmp.Or(s.ShardTime, 0.2)
	s.CoolAfter = cmp.Or(s.CoolAfter, 5*time.Second)
	s.CopyLife = cmp.Or(s.CopyLife, 5*time.Second)
	s.CopyBudgetBytes = cmp.Or(s.CopyBudgetBytes, 64<<20)
	s.RefillBytesPerSecond = cmp.Or(s.RefillBytesPerSecond, 32<<20)
	s.CacheBytes = cmp.Or(s.CacheBytes, 64<<20)
	s.BigBytes = cmp.Or(s.BigBytes, 10<<10)
	s.BigMembers = cmp.Or(s.BigMembers, 10_000)
	return s
}

// Excludes reports whether a key may never be relieved.
func (s Settings) Excludes(key Name) bool {
	return slices.ContainsFunc(s.Exclude, func(prefix string) bool { return strings.HasPrefix(string(key), prefix) })
}
