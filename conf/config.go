// Package conf reads Keyway's settings from a YAML file, KEYWAY_* variables and
// flags, each overriding the one before. The file may also be twemproxy's.
//
// Values are decoded from the text that the user wrote, never from the type that
// YAML would guess: "timeout: 400" is an error instead of 400 ns, and
// "password: 0123" stays 0123. An error names the place, the setting and what is
// allowed, and never holds a password.
package conf

import (
	"log/slog"
	"time"

	"keyway/hotkey"
	"keyway/internal/eventloop"
	"keyway/router"
)

const (
	defaultAdmin    = "127.0.0.1:7380"
	defaultListen   = "127.0.0.1:7379"
	defaultDataDir  = "keyway-data"
	defaultPoolName = "main"
	defaultTimeout  = 2 * time.Second
	defaultBacklog  = 4096
	defaultEmbedded = 4
	// defaultBusyTimeout outlasts the failover of a frozen primary, so that requests go on to the next.
	defaultBusyTimeout = 15 * time.Second

	maxLoops     = 1024
	maxEmbedded  = 256
	maxPools     = 1024
	maxNameBytes = 64
	// maxShardNameBytes allows for twemproxy's names, which are often host:port.
	maxShardNameBytes = 255
)

// Config is a complete, validated configuration.
type Config struct {
	// File is the config file's path, or empty if there is none.
	File string
	// MemcachedPools names the pools of a twemproxy file that are left out.
	MemcachedPools []string
	// Admin is the admin server's host:port, or empty if it is off.
	Admin string
	// AdminToken is what requests to it must bear. Without one, a pool with a login has one made.
	AdminToken string
	// AdminTLS is nil if it speaks plain HTTP.
	AdminTLS *AdminTLS
	DataDir  string
	Loops    int
	Pacing   bool
	IODriver eventloop.Driver
	Pprof    bool
	LogLevel slog.Level
	LogJSON  bool
	// MaxClientBytes bounds the memory of all clients together. 0 leaves that to the proxy.
	MaxClientBytes int
	// Advertise is where the fleet's other proxies reach Admin, if not at Admin itself.
	Advertise string
	Etcd      Etcd
	// Twemproxy says that File is in twemproxy's format.
	Twemproxy bool
	Pools     []Pool
	// Warnings are for the caller to log.
	Warnings []string
}

// Pool is one endpoint and the shards behind it.
type Pool struct {
	Name   string
	Listen Address
	// Timeout bounds the wait for a shard. Zero means no bound.
	Timeout time.Duration
	// BusyTimeout is the longer bound for a shard whose host is still there, and which may be
	// running a long command. It is zero if the user has set a timeout, which then holds for both.
	BusyTimeout time.Duration
	// Shards has the same names and order as Routing.Shards.
	Shards  []Shard
	Routing router.Spec
	// Cluster, if set, lists some nodes of the Redis Cluster that the pool is.
	// Shards and Routing.Shards are then empty.
	Cluster []Address
	// Password is what clients must send, and ShardPassword what shards are sent.
	Password, ShardPassword string
	// Database is the shards' database that clients start in.
	Database int
	// Neighbours are the other databases that other pools have on its servers, in ascending order. No setting names them.
	Neighbours []int
	// MaxClients is zero for no limit.
	MaxClients int
	Backlog    int
	// ShardConnections is twemproxy's server_connections, and otherwise 1.
	ShardConnections int
	Preconnect       bool
	TCPKeepAlive     bool
	// Twemproxy says that the pool follows twemproxy's rules and keeps no state.
	Twemproxy bool
	// Eject is set only by twemproxy's auto_eject_hosts.
	Eject            *Eject
	CrossShardWrites bool
	Balance          BalanceMode
	HotKeys          hotkey.Settings
	Protections      []hotkey.Protection
	WriteAck         WriteAck
	ReadFrom         ReadPolicy
	// MaxReplicaLag is how far behind a replica may be and still answer reads.
	MaxReplicaLag time.Duration
	Failover      Failover
	Security      Security
	Traffic       Traffic
	Mirror        Mirror
	Backup        Backup
	// Embedded says that the shards have only names: the caller starts them.
	Embedded bool
	// ShardMaxMemory and ShardMaxMemoryPolicy are Redis's maxmemory settings for
	// each embedded shard, as written. The store checks them.
	ShardMaxMemory, ShardMaxMemoryPolicy string
	// ShardsInMemory keeps embedded shards from logging their writes to the data folder.
	ShardsInMemory bool
}

// Shard is where one shard is served.
type Shard struct {
	Name     string
	Primary  Address
	Replicas []Address
	// RunID, if set, is the run_id of the one process that may serve as Primary. A
	// server that has restarted since may have lost writes.
	RunID string
	// Promotion tells this time of Primary in its role from an earlier one, unless it is 0.
	Promotion uint64
	// InSync are the replicas that must have a write before it is answered.
	InSync []Address
}

// Servers lists the primary, and then the replicas.
func (s Shard) Servers() []Address { return append([]Address{s.Primary}, s.Replicas...) }

// Eject says when a failing shard's keys go to the other shards, and for how long.
type Eject struct {
	FailureLimit int
	RetryAfter   time.Duration
}
