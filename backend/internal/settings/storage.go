package settings

import (
	"slices"
	"strconv"
	"strings"
)

// Storage is the settings for files.
type Storage struct {
	SnapshotName         string
	SaveRules            SaveRules
	StopsWritesOnFailure bool

	AppendOnly           bool
	LogDirName, LogName  string
	Sync                 SyncPolicy
	LoadsTornLog         bool
	RewriteGrowthPercent int64
	MinRewrittenBytes    int64
}

// SyncPolicy says when the append-only file is made durable.
type SyncPolicy uint8

// The policies.
const (
	SyncEverySecond SyncPolicy = iota
	SyncAlways
	SyncNever
)

func (s *Storage) table() []Setting {
	policies := []string{"everysec", "always", "no"}
	return []Setting{
		{"dbfilename", "", "dump.rdb", AtStart, fileName{&s.SnapshotName}, "name of the snapshot in dir"},
		{"save", "", "3600 1 300 100 60 10000", Anytime, &s.SaveRules, `pairs of seconds and changes after which a snapshot is saved, or "" for never`},
		{"stop-writes-on-bgsave-error", "", "yes", Anytime, boolean{&s.StopsWritesOnFailure}, "refuse writes while there are save rules and the latest snapshot has failed"},
		{"appendonly", "", "no", Anytime, boolean{&s.AppendOnly}, "log every write to the append-only file"},
		{"appendfsync", "", "everysec", Anytime, choice[SyncPolicy]{&s.Sync, policies}, "when the append-only file is synced: " + strings.Join(policies, ", ")},
		{"appenddirname", "", "appendonlydir", AtStart, fileName{&s.LogDirName}, "name of the append-only file's folder in dir"},
		{"appendfilename", "", "appendonly.aof", AtStart, fileName{&s.LogName}, "what the names in that folder start with"},
		{"aof-load-truncated", "", "yes", Anytime, boolean{&s.LoadsTornLog}, "cut off a torn end of the append-only file; no refuses to start"},
		{"auto-aof-rewrite-percentage", "", "100", Anytime, integer{&s.RewriteGrowthPercent, 0, maxInt32}, "growth at which the append-only file is rewritten, or 0 for never"},
		{"auto-aof-rewrite-min-size", "", "64mb", Anytime, size{&s.MinRewrittenBytes, 0, maxInt64}, "size below which it is not"},
	}
}

// SaveRules is when to save a snapshot. Set makes a new list, so copies are independent.
type SaveRules []saveRule

type saveRule struct{ seconds, changes int64 }

// AreMet reports whether any rule asks for a snapshot, so long after the last.
func (rules SaveRules) AreMet(seconds, changes int64) bool {
	return slices.ContainsFunc(rules, func(rule saveRule) bool { return seconds >= rule.seconds && changes >= rule.changes })
}

func (rules *SaveRules) String() string {
	var words []string
	for _, rule := range *rules {
		words = append(words, strconv.FormatInt(rule.seconds, 10), strconv.FormatInt(rule.changes, 10))
	}
	return strings.Join(words, " ")
}

// Set implements [Value].
func (rules *SaveRules) Set(text string) error {
	var parsed SaveRules
	for pair := range slices.Chunk(strings.Fields(text), 2) {
		seconds, secondsErr := strconv.ParseUint(pair[0], 10, 63)
		changes, changesErr := strconv.ParseUint(pair[len(pair)-1], 10, 63)
		if len(pair) < 2 || secondsErr != nil || changesErr != nil || seconds == 0 {
			return sentence("Invalid save parameters")
		}
		parsed = append(parsed, saveRule{int64(seconds), int64(changes)})
	}
	*rules = parsed
	return nil
}
