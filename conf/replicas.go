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

// WriteAck says which writes are answered only once a replica has them.
type WriteAck struct {
	Replica bool
	// Prefixes, if there are any, limit Replica to the keys that start with one.
	Prefixes []string
}

// Any reports whether some writes wait for a replica.
func (a WriteAck) Any() bool { return a.Replica }

// Covers reports whether a write to key waits for a replica.
func (a WriteAck) Covers(key []byte) bool {
	return a.Replica && (len(a.Prefixes) == 0 || slices.ContainsFunc(a.Prefixes, func(prefix string) bool {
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
		"write_ack":          oneOf(&p.WriteAck.Replica, map[string]bool{"primary": false, "replica": true}),
		"write_ack_prefixes": list(&p.WriteAck.Prefixes, nonEmptyText),
		"read_from":          oneOf(&p.ReadFrom, map[string]ReadPolicy{"primary": ReadPrimary, "prefer-replica": ReadPreferReplica, "any": ReadAny}),
		"max_replica_lag":    durationWithin(&p.MaxReplicaLag, minReplicaLag, maxReplicaLag),
	}
}

func (p *placedPool) checkWriteAck() error {
	alone := slices.IndexFunc(p.Shards, func(s Shard) bool { return len(s.Replicas) == 0 })
	switch prefixes := len(p.WriteAck.Prefixes); {
	case prefixes > 0 && !p.WriteAck.Replica:
		return p.place.at("write_ack_prefixes").errorf("has no effect without write_ack: replica")
	case prefixes > maxAckPrefixes:
		return p.place.at("write_ack_prefixes").errorf("at most %d prefixes can be listed", maxAckPrefixes)
	case p.WriteAck.Replica && alone >= 0 && !p.Failover.BySentinels():
		return p.place.at("write_ack").errorf("shard %q has no replicas, so none of its writes could be confirmed", p.Shards[alone].Name)
	}
	return nil
}
