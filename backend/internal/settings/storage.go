package settings

import (
	"errors"
	"math"
	"net"
	"path/filepath"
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

// Replication is the settings for primaries and replicas.
type Replication struct {
	Primary        Address
	User, Password string
	IsReadOnly     bool
	ServesStale    bool
	Priority       int64
	AnnouncedPort  int64

	BacklogBytes    int64
	TimeoutSeconds  int64
	PingSeconds     int64
	MinReplicas     int64
	MaxLagSeconds   int64
	ShutdownSeconds int64
}

func (s *Storage) table() []Setting {
	policies := []string{"everysec", "always", "no"}
	return []Setting{
		{"dbfilename", "", "dump.rdb", AtStart, fileName{&s.SnapshotName}, "name of the snapshot in dir"},
		{"save", "", "", Anytime, &s.SaveRules, "pairs of seconds and changes after which a snapshot is saved"},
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

func (r *Replication) table() []Setting {
	return []Setting{
		{"replicaof", "slaveof", "", AtStart, &r.Primary, "host and port of the primary to follow, with a space between"},
		{"masterauth", "", "", Anytime, text{&r.Password}, "password to give to the primary"},
		{"masteruser", "", "", Anytime, text{&r.User}, "user to name to the primary"},
		{"replica-read-only", "slave-read-only", "yes", Anytime, boolean{&r.IsReadOnly}, "refuse clients' writes on a replica"},
		{"replica-serve-stale-data", "slave-serve-stale-data", "yes", Anytime, boolean{&r.ServesStale}, "answer reads while the link to the primary is down"},
		{"replica-priority", "slave-priority", "100", Anytime, integer{&r.Priority, 0, maxInt32}, "rank for promotion: lowest first, and 0 for never"},
		{"replica-announce-port", "slave-announce-port", "0", Anytime, integer{&r.AnnouncedPort, 0, math.MaxUint16}, "port to give the primary as this replica's, or 0 for the true one"},
		{"repl-backlog-size", "", "1mb", Anytime, size{&r.BacklogBytes, 1, maxInt64}, "recent writes that are kept for a replica that returns"},
		{"repl-timeout", "", "60", Anytime, integer{&r.TimeoutSeconds, 1, maxInt32}, "seconds of silence that end a replication link"},
		{"repl-ping-replica-period", "repl-ping-slave-period", "10", Anytime, integer{&r.PingSeconds, 1, maxInt32}, "seconds between a primary's pings"},
		{"min-replicas-to-write", "min-slaves-to-write", "0", Anytime, integer{&r.MinReplicas, 0, maxInt32}, "replicas without which writes are refused"},
		{"min-replicas-max-lag", "min-slaves-max-lag", "10", Anytime, integer{&r.MaxLagSeconds, 0, maxInt32}, "seconds of silence after which a replica does not count for that"},
		{"shutdown-timeout", "", "10", Anytime, integer{&r.ShutdownSeconds, 0, maxInt32}, "seconds that a shutdown waits for replicas to be sent the rest"},
	}
}

type fileName text

func (f fileName) String() string { return *f.value }

func (f fileName) Set(value string) error {
	if !filepath.IsLocal(value) || filepath.Base(value) != value || value == "." {
		return errors.New("argument can't be a path, just a filename")
	}
	*f.value = value
	return nil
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

// Address is a primary's. The zero value is none.
type Address struct {
	Host string
	Port int
}

// HostPort spells the address for dialling.
func (a Address) HostPort() string { return net.JoinHostPort(a.Host, strconv.Itoa(a.Port)) }

func (a *Address) String() string {
	if *a == (Address{}) {
		return ""
	}
	return a.Host + " " + strconv.Itoa(a.Port)
}

// Set implements [Value].
func (a *Address) Set(text string) error {
	if text == "" || strings.EqualFold(text, "no one") {
		*a = Address{}
		return nil
	}
	if words := strings.Fields(text); len(words) == 2 {
		if port, err := strconv.ParseUint(words[1], 10, 16); err == nil {
			*a = Address{words[0], int(port)}
			return nil
		}
	}
	return errors.New("argument must be a host and a port, with a space between")
}
