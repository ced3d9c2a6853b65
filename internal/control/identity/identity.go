// Package identity lets a pool's servers say who they are. Each primary carries a label
// with the pool's ID, its shard's name and the latest record. That is enough to read lost
// state back, and to know a server that is another's or has lost its data.
//
//	Pool.Settle   before a start: find the newest record, and refuse a config that would hide data
//	Labeler       while serving: keep the labels up to date, and check each new link's server
//	Pool.Reseed   on the operator's order: take the config's word over the labels'
//
// A pool gets its ID once all its primaries answer at the same time, and the labels are
// written before the ID is stored. So under a record with an ID, a server without a label
// has lost it. Servers that deny FUNCTION carry none, and are taken as they come.
package identity

import (
	"context"
	"slices"
	"time"

	"keyway/conf"
	"keyway/internal/control/state"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
)

const (
	// answerTimeout is how long a server may take before it counts as silent.
	answerTimeout    = time.Second
	maxServersAtOnce = 256
)

// Pool is what this package needs of the control plane.
type Pool struct {
	Config conf.Pool
	// Siblings are the config's other pools, which may share this one's servers.
	Siblings []conf.Pool
	// Shared says that etcd has the record, in which no config changes an address.
	Shared bool
	// Locate finds the servers of a record's shards.
	Locate func(ctx context.Context, record state.Record) ([]conf.Shard, error)
	// Use lends a connection to a server, which ctx bounds.
	Use func(ctx context.Context, address conf.Address, use func(*resp.Client) error) error
	// NoteLabels is shown those of each server that has been taken for one of the pool's shards.
	NoteLabels func([]fence.Label)
	// RefuseOtherProxies fails if a proxy that does not share this one's state is connected to a server.
	RefuseOtherProxies func(server *resp.Client) error
	// RefuseIfServed fails if the pool with a name is being served by this proxy or its fleet.
	RefuseIfServed func(ctx context.Context, pool string) error
}

// rivals returns the labels by which other pools lay claim to this one's database.
func (p Pool) rivals(marks fence.Marks, id string) []fence.Label {
	return slices.DeleteFunc(slices.Clone(marks.Labels), func(label fence.Label) bool {
		return label.ID == id || label.Database != p.Config.Database || p.isSibling(label.Pool)
	})
}

func (p Pool) isSibling(name string) bool {
	return slices.ContainsFunc(p.Siblings, func(sibling conf.Pool) bool { return sibling.Name == name })
}

// labelOf is what a shard's primary should carry under a record.
func labelOf(record state.Record, shard string) fence.Label {
	label := fence.Label{ID: record.Identity.ID, Pool: record.Identity.Name, Database: record.Identity.Database, Revision: record.Revision()}
	if slices.Contains(record.Placement.Shards(), shard) {
		label.Shard = shard
	}
	return label
}

// WriteLabel marks a server as a shard's, unless the pool has no ID yet.
func WriteLabel(server *resp.Client, record state.Record, shard string) error {
	if record.Identity.ID == "" {
		return nil
	}
	record.Rollback = "" // A label may be read back long after the pool has taken writes again.
	packed, err := record.Pack()
	if err != nil {
		return err
	}
	return labelOf(record, shard).Write(server, packed)
}
