// Command hot measures what Keyway does about hot keys: how soon they are found,
// how evenly they spread, what that gains and costs, and how soon a write on the
// shard is seen. It needs Linux, two cores, etcd, and redis-server with its tools.
package main

import (
	"context"

	"keyway/bench/internal/rig"
)

// bench is the programs under test, and the table being printed.
type bench struct {
	rig.Table
	rig           *rig.Rig
	keyway, store string
}

func main() { rig.Main("bench/hot", run) }

func run(ctx context.Context, r *rig.Rig) (err error) {
	b := &bench{Table: rig.NewTable(), rig: r}
	if b.keyway, err = r.Build(ctx, "keyway/cmd/proxy"); err != nil {
		return err
	}
	if b.store, err = r.Build(ctx, "keyway/cmd/backend"); err != nil {
		return err
	}
	return b.RunParts(ctx,
		rig.Part{Name: "spread", Run: b.spread}, rig.Part{Name: "capacity", Run: b.capacity}, rig.Part{Name: "big", Run: b.big},
		rig.Part{Name: "counter", Run: b.counter}, rig.Part{Name: "writes", Run: b.writeCost},
		rig.Part{Name: "staleness", Run: b.staleness}, rig.Part{Name: "accuracy", Run: b.accuracy}, rig.Part{Name: "cost", Run: b.cost})
}
