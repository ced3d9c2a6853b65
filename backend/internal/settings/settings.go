// Package settings holds the store's settings. One table of them drives flags,
// YAML, redis.conf and CONFIG, with Redis's names, units and error texts.
package settings

import (
	"math"
	"slices"
	"strings"

	"keyway/backend/internal/container/quicklist"
	"keyway/backend/internal/keyspace"
	"keyway/internal/eventloop"
)

// Settings is a complete configuration. Copies are independent.
type Settings struct {
	// File is the latest that was loaded, if any.
	File        string
	hasSaveLine bool

	Port             int64
	Bind             string
	UnixSocket       string
	UnixSocketPerm   int64
	Backlog          int64
	KeepAliveSeconds int64
	MetricsAddress   string
	Dir              string
	Password         string
	IsProtected      bool
	Databases        int64
	LogLevel         LogLevel

	TLS         TLS
	Storage     Storage
	Replication Replication

	MaxClients         int64
	IdleSeconds        int64
	MaxQueryBytes      int64
	MaxStringBytes     int64
	OutputLimits       OutputLimits
	ClientMemory       ClientMemory
	MaxTrackedKeys     int64
	BusyScriptMillis   int64
	MaxScriptBytes     int64
	MaxMemoryBytes     int64
	Eviction           keyspace.Eviction
	TuneRuntime        bool
	IODriver           eventloop.Driver
	Paces              bool
	Notifications      Notifications
	SlowLogMicros      int64
	MaxSlowLogEntries  int64
	SpikeMillis        int64
	Hash, Set, Sorted  Packing
	MaxIntsetEntries   int64
	ListNodeSize       int64
	MaxSparseHLLBytes  int64
	StreamNodeMaxBytes int64
	StreamNodeEntries  int64
	// lazyFree changes nothing, since the garbage collector always frees in the background.
	lazyFree struct{ eviction, expiry, overwrite, deletion, flush bool }
}

// ListLimit bounds the nodes of a list.
func (s *Settings) ListLimit() quicklist.Limit { return quicklist.Limit(s.ListNodeSize) }

// Packing bounds the collections that are kept in one listpack.
type Packing struct{ MaxEntries, MaxElementBytes int64 }

// Holds reports whether a listpack of packedBytes may grow to have so many
// entries, with one of elementBytes among them.
func (p Packing) Holds(entries, elementBytes, packedBytes int) bool {
	const maxPackedBytes = 1 << 30 // whatever the settings say, for a listpack's size has 32 bits
	return int64(entries) <= p.MaxEntries && int64(elementBytes) <= p.MaxElementBytes && packedBytes+2*elementBytes < maxPackedBytes
}

// LogLevel is the least important kind of message that is logged.
type LogLevel uint8

// The levels.
const (
	LogDebug LogLevel = iota
	LogVerbose
	LogNotice
	LogWarning
	LogNothing
)

// Mutability says when a setting may change.
type Mutability bool

// The mutabilities.
const (
	AtStart Mutability = false
	Anytime Mutability = true
)

// Setting is one row of the table, bound to the Settings that it came from.
type Setting struct {
	Name string
	// Alias is an older name that Redis still accepts.
	Alias      string
	Default    string
	Mutability Mutability
	Value      Value
	Help       string
}

// IsCalled reports whether name, in any case, is the setting's name or alias.
func (s Setting) IsCalled(name string) bool {
	return strings.EqualFold(s.Name, name) || s.Alias != "" && strings.EqualFold(s.Alias, name)
}

// IsSecret reports whether the value must stay out of logs.
func (s Setting) IsSecret() bool {
	return s.Name == "requirepass" || s.Name == "masterauth" || s.Name == "masteruser"
}

// Value reads and writes a setting as text.
type Value interface {
	String() string
	// Set changes nothing if it fails. Its error says what is allowed.
	Set(text string) error
}

// Defaults returns the settings of a store that was told nothing.
func Defaults() Settings {
	var s Settings
	for _, setting := range s.Table() {
		if err := setting.Value.Set(setting.Default); err != nil {
			panic("default of " + setting.Name + ": " + err.Error())
		}
	}
	return s
}

// Find returns the setting with a name or alias, in any case.
func (s *Settings) Find(name string) (setting Setting, found bool) {
	table := s.Table()
	index := slices.IndexFunc(table, func(row Setting) bool { return row.IsCalled(name) })
	if index < 0 {
		return setting, false
	}
	return table[index], true
}

const (
	maxInt32 = math.MaxInt32
	maxInt64 = math.MaxInt64
	mebibyte = 1 << 20
	// maxDatabases bounds what databases cost, for each takes memory from the start.
	maxDatabases = 1 << 16
)

// Table returns every setting.
func (s *Settings) Table() []Setting {
	return slices.Concat(s.serverTable(), s.TLS.table(), s.Storage.table(), s.Replication.table(), s.limitTable(), s.memoryTable(), s.encodingTable())
}

func (s *Settings) serverTable() []Setting {
	logLevels := []string{"debug", "verbose", "notice", "warning", "nothing"}
	return []Setting{
		{"port", "", "6379", AtStart, integer{&s.Port, 0, math.MaxUint16}, "TCP port, or 0 for none"},
		{"bind", "", "127.0.0.1", AtStart, text{&s.Bind}, "addresses to listen on, with spaces between; a leading - makes one optional"},
		{"unixsocket", "", "", AtStart, text{&s.UnixSocket}, "path of a Unix socket to listen on"},
		{"unixsocketperm", "", "0", AtStart, permissions{&s.UnixSocketPerm}, "permissions of the Unix socket, in octal"},
		{"tcp-backlog", "", "511", AtStart, integer{&s.Backlog, 0, maxInt32}, "connections that may wait to be accepted"},
		{"tcp-keepalive", "", "300", AtStart, integer{&s.KeepAliveSeconds, 0, maxInt32}, "seconds of silence before TCP probes a client"},
		{"io-driver", "", "auto", AtStart, choice[eventloop.Driver]{&s.IODriver, eventloop.DriverNames()}, "io_uring, poller, or auto for io_uring where the kernel allows it"},
		{"metrics-addr", "", "", AtStart, text{&s.MetricsAddress}, "host:port on which to serve Prometheus metrics at /metrics"},
		{"dir", "", ".", AtStart, text{&s.Dir}, "folder for the store's files"},
		{"databases", "", "16", AtStart, integer{&s.Databases, 1, maxDatabases}, "number of databases"},
		{"requirepass", "", "", Anytime, text{&s.Password}, "password that clients must give to AUTH"},
		{"protected-mode", "", "yes", Anytime, boolean{&s.IsProtected}, "while there is no password, serve only clients on loopback or the Unix socket"},
		{"loglevel", "", "notice", Anytime, choice[LogLevel]{&s.LogLevel, logLevels}, "one of " + strings.Join(logLevels, ", ")},
		{"notify-keyspace-events", "", "", Anytime, &s.Notifications, "keyspace notifications to publish, as letters of KEg$lshzxetdmnA"},
		{"slowlog-log-slower-than", "", "10000", Anytime, integer{&s.SlowLogMicros, -1, maxInt64}, "microseconds from which a command enters the slow log, or -1 for never"},
		{"slowlog-max-len", "", "128", Anytime, integer{&s.MaxSlowLogEntries, 0, maxInt64}, "entries that the slow log keeps"},
		{"latency-monitor-threshold", "", "0", Anytime, integer{&s.SpikeMillis, 0, maxInt64}, "milliseconds from which LATENCY records a command, or 0 for never"},
	}
}

func (s *Settings) limitTable() []Setting {
	const outputLimits = "normal 0 0 0 replica 256mb 64mb 60 pubsub 32mb 8mb 60"
	return []Setting{
		{"maxclients", "", "10000", Anytime, integer{&s.MaxClients, 1, math.MaxUint32}, "connections served at once"},
		{"timeout", "", "0", Anytime, integer{&s.IdleSeconds, 0, maxInt32}, "seconds after which an idle client is closed, or 0 for never"},
		{"client-query-buffer-limit", "", "1gb", Anytime, size{&s.MaxQueryBytes, mebibyte, maxInt64}, "bytes that a client may have sent and not had executed"},
		{"client-output-buffer-limit", "", outputLimits, Anytime, &s.OutputLimits, "unread replies that close a client: class, hard limit, soft limit, seconds"},
		{"proto-max-bulk-len", "", "512mb", Anytime, size{&s.MaxStringBytes, mebibyte, 512 * mebibyte}, "size to which a string may grow"},
		{"tracking-table-max-keys", "", "1000000", Anytime, integer{&s.MaxTrackedKeys, 0, maxInt64}, "keys that CLIENT TRACKING remembers, or 0 for no limit"},
		{"busy-reply-threshold", "lua-time-limit", "5000", Anytime, integer{&s.BusyScriptMillis, 0, maxInt64}, "milliseconds after which a script makes others hear BUSY"},
		{"script-max-memory", "", "1gb", Anytime, size{&s.MaxScriptBytes, mebibyte, maxInt64}, "memory that one run of a script may take, with what it stores"},
	}
}

func (s *Settings) memoryTable() []Setting {
	const alwaysLazy = "accepted as in Redis; memory is always freed in the background"
	policies := keyspace.PolicyNames()
	return []Setting{
		{"maxmemory", "", "0", Anytime, size{&s.MaxMemoryBytes, 0, maxInt64}, "memory for data, or 0 for no limit"},
		{"maxmemory-clients", "", "auto", Anytime, &s.ClientMemory, "memory for all clients together: a size, a percentage of maxmemory, auto, or 0 for no limit"},
		{"maxmemory-policy", "", "noeviction", Anytime, choice[keyspace.Policy]{&s.Eviction.Policy, policies}, "one of " + strings.Join(policies, ", ")},
		{"maxmemory-samples", "", "5", Anytime, integer{&s.Eviction.Samples, 1, 64}, "keys compared for each one evicted"},
		{"lfu-log-factor", "", "10", Anytime, integer{&s.Eviction.LogFactor, 0, maxInt32}, "how slowly a key's frequency counter grows"},
		{"lfu-decay-time", "", "1", Anytime, integer{&s.Eviction.DecayMinutes, 0, maxInt32}, "idle minutes that lower a frequency counter by one"},
		{"lazyfree-lazy-eviction", "", "no", Anytime, boolean{&s.lazyFree.eviction}, alwaysLazy},
		{"lazyfree-lazy-expire", "", "no", Anytime, boolean{&s.lazyFree.expiry}, alwaysLazy},
		{"lazyfree-lazy-server-del", "", "no", Anytime, boolean{&s.lazyFree.overwrite}, alwaysLazy},
		{"lazyfree-lazy-user-del", "", "no", Anytime, boolean{&s.lazyFree.deletion}, alwaysLazy},
		{"lazyfree-lazy-user-flush", "", "no", Anytime, boolean{&s.lazyFree.flush}, alwaysLazy},
		{"tune-runtime", "", "yes", AtStart, boolean{&s.TuneRuntime}, "tune the garbage collector of the whole process; no for a store that shares one"},
		{"pacing", "", "yes", AtStart, boolean{&s.Paces}, "with many busy clients, let packets gather for up to 100 microseconds, which saves CPU time"},
	}
}

func (s *Settings) encodingTable() []Setting {
	return []Setting{
		{"hash-max-listpack-entries", "hash-max-ziplist-entries", "512", Anytime, integer{&s.Hash.MaxEntries, 0, maxInt64}, "fields in a packed hash"},
		{"hash-max-listpack-value", "hash-max-ziplist-value", "64", Anytime, size{&s.Hash.MaxElementBytes, 0, maxInt64}, "size of a field or value in a packed hash"},
		{"set-max-intset-entries", "", "512", Anytime, integer{&s.MaxIntsetEntries, 0, maxInt64}, "members in a packed set of integers"},
		{"set-max-listpack-entries", "", "128", Anytime, integer{&s.Set.MaxEntries, 0, maxInt64}, "members in a packed set"},
		{"set-max-listpack-value", "", "64", Anytime, integer{&s.Set.MaxElementBytes, 0, maxInt64}, "size of a member in a packed set"},
		{"zset-max-listpack-entries", "zset-max-ziplist-entries", "128", Anytime, integer{&s.Sorted.MaxEntries, 0, maxInt64}, "members in a packed sorted set"},
		{"zset-max-listpack-value", "zset-max-ziplist-value", "64", Anytime, size{&s.Sorted.MaxElementBytes, 0, maxInt64}, "size of a member in a packed sorted set"},
		{"list-max-listpack-size", "list-max-ziplist-size", "-2", Anytime, integer{&s.ListNodeSize, math.MinInt32, maxInt32}, "elements in a list's node, or -1 to -5 for 4 KB to 64 KB"},
		{"hll-sparse-max-bytes", "", "3000", Anytime, size{&s.MaxSparseHLLBytes, 0, maxInt64}, "size of a sparse HyperLogLog"},
		{"stream-node-max-bytes", "", "4096", Anytime, size{&s.StreamNodeMaxBytes, 0, maxInt64}, "size of a stream's node"},
		{"stream-node-max-entries", "", "100", Anytime, integer{&s.StreamNodeEntries, 0, maxInt64}, "entries in a stream's node"},
	}
}
