package conf

import (
	"slices"
	"time"
)

const (
	defaultMaxReplicaLag = time.Second
	// Lag is measured ten times a second, so a lower limit could never be met.
	minReplicaLag  = 200 * time.Millisecond
	maxReplicaLag  = time.Minute
	maxAckPrefixes = 256
)

// AckMode says which servers must have a write before it is answered.
type AckMode uint8

// The modes.
const (
	// AckDefault is one of the next two: see [Pool.Ack].
	AckDefault AckMode = iota
	// AckInSync waits for the replicas that the pool's record has in sync, which may be none.
	AckInSync
	AckPrimary
	// AckReplica waits for any one replica, and fails without.
	AckReplica
)

func (m AckMode) String() string { return [...]string{"default", "in-sync", "primary", "replica"}[m] }

// WriteAck says which writes are answered only once a replica has them.
type WriteAck struct {
	Mode AckMode
	// Prefixes, if there are any, limit AckReplica to the keys that start with one.
	Prefixes []string
}

// Ack is the pool's WriteAck with the default worked out.
func (p Pool) Ack() WriteAck {
	switch {
	case p.WriteAck.Mode != AckDefault:
		return p.WriteAck
	case p.Failover.ByKeyway() && !p.IsCluster() && !p.Twemproxy:
		return WriteAck{Mode: AckInSync}
	}
	return WriteAck{Mode: AckPrimary}
}

// Any reports whether some writes fail without a replica.
func (a WriteAck) Any() bool { return a.Mode == AckReplica }

// Covers reports whether a write to key fails without a replica.
func (a WriteAck) Covers(key []byte) bool {
	return a.Any() && (len(a.Prefixes) == 0 || slices.ContainsFunc(a.Prefixes, func(prefix string) bool {
		return len(key) >= len(prefix) && string(key[:len(prefix)]) == prefix
	}))
}

// ReadPolicy says which of a shard's servers answer reads.
type ReadPolicy uint8

// The policies. A replica that lags is passed over under each.
const (
	ReadPrimary ReadPolicy = iota
	ReadPreferReplica
	ReadAny
)

func (p *Pool) replicaFields() fields {
	p.MaxReplicaLag = defaultMaxReplicaLag
	return fields{
		"write_ack":          oneOf(&p.WriteAck.Mode, byName(AckInSync, AckPrimary, AckReplica)),
		"write_ack_prefixes": list(&p.WriteAck.Prefixes, nonEmptyText),
		"read_from":          oneOf(&p.ReadFrom, map[string]ReadPolicy{"primary": ReadPrimary, "prefer-replica": ReadPreferReplica, "any": ReadAny}),
		"max_replica_lag":    durationWithin(&p.MaxReplicaLag, minReplicaLag, maxReplicaLag),
	}
}

func (p *placedPool) checkWriteAck() error {
	alone := slices.IndexFunc(p.Shards, func(s Shard) bool { return len(s.Replicas) == 0 })
	switch prefixes := len(p.WriteAck.Prefixes); {
	case p.WriteAck.Mode == AckInSync && (!p.Failover.ByKeyway() || p.IsCluster()):
		return p.place.at("write_ack").errorf("in-sync is for pools that Keyway fails over; choose primary or replica")
	case prefixes > 0 && !p.WriteAck.Any():
		return p.place.at("write_ack_prefixes").errorf("has no effect without write_ack: replica")
	case prefixes > maxAckPrefixes:
		return p.place.at("write_ack_prefixes").errorf("at most %d prefixes can be listed", maxAckPrefixes)
	case p.WriteAck.Any() && alone >= 0 && !p.Failover.BySentinels():
		return p.place.at("write_ack").errorf("shard %q has no replicas, so none of its writes could be confirmed", p.Shards[alone].Name)
	}
	return nil
}
