package transfer

import (
	"context"
	"errors"
	"slices"

	"keyway/internal/redis/command"
	"keyway/internal/redis/rdb"
	"keyway/internal/redis/resp"
)

// Redis and Valkey leave some changes out of their stream:
//
//   - VADD of an element that exists changes its vector and its attributes.
//   - XREADGROUP of a consumer's history counts another delivery.
//   - XREADGROUP, XCLAIM and XAUTOCLAIM make a consumer though they give it nothing.
//   - Early releases of Redis 7 do not pass on how many entries a group has read.
//
// A barrier makes up for them. The source's counts of calls tell whether any of those
// commands has run; if so, every vector set is copied again, and every stream's groups
// are compared (groups.go). That is too slow for a hold. So the rehearsals of a finish
// do it once, and MONITOR then names the few keys of each later round. It runs only
// then, and only on a source that has such keys, since it costs the source some speed.

// exposure is a kind of key that such changes can reach.
type exposure uint8

const (
	exposedStream exposure = iota + 1
	exposedVectorSet
)

func exposureOf(record value) exposure {
	switch {
	case record.valueType.Family() == rdb.FamilyStream:
		return exposedStream
	case record.valueType == rdb.TypeModule && rdb.ModuleOf(record.whole) == "vectorset":
		return exposedVectorSet
	}
	return 0
}

func mayGoUnreplicated(name []byte) bool {
	// VREM and VSETATTR are replicated, but bear on an earlier VADD.
	return slices.ContainsFunc([]string{"xreadgroup", "xclaim", "xautoclaim", "vadd", "vrem", "vsetattr"},
		func(known string) bool { return command.Is(name, known) })
}

// callCounts change whenever a command has run that may change keys of their kind.
type callCounts map[exposure]string

func callCountsIn(fields resp.Info) callCounts {
	return callCounts{
		exposedStream:    fields["cmdstat_xreadgroup"] + fields["cmdstat_xclaim"] + fields["cmdstat_xautoclaim"],
		exposedVectorSet: fields["cmdstat_VADD"],
	}
}

// unreplicated is what a follower knows of such changes. It is nil for Keyway's
// store, which replicates everything.
type unreplicated struct {
	exposed map[keyID]exposure
	// counts are those up to which the changes are made up for, or noted in reviews.
	counts  callCounts
	reviews map[keyID]*groupReview
	// replaced are the vector sets that were written as a whole since then.
	replaced map[keyID]bool
	// amended are the streams whose copies may have something from after counts.
	amended map[keyID]bool

	monitor *monitor
	// monitored says that the monitor has seen all that came after counts.
	monitored bool
}

func newUnreplicated(source resp.Info) *unreplicated {
	if source["keyway_version"] != "" {
		return nil
	}
	return &unreplicated{
		exposed: map[keyID]exposure{}, counts: callCountsIn(source), reviews: map[keyID]*groupReview{},
		replaced: map[keyID]bool{}, amended: map[keyID]bool{},
	}
}

func (u *unreplicated) expose(key keyID, kind exposure) {
	if u != nil && kind != 0 {
		u.exposed[key] = kind
	}
}

func (u *unreplicated) forget(key keyID) {
	if u != nil {
		delete(u.exposed, key)
		delete(u.reviews, key)
	}
}

func (u *unreplicated) stopMonitor() {
	if u != nil && u.monitor != nil {
		u.monitor.close()
		u.monitor, u.monitored = nil, false
	}
}

// noteExposure keeps track of exposed keys through a write of the stream.
func (f *follower) noteExposure(w *write) {
	u := f.unreplicated
	if u == nil || len(u.exposed) == 0 && w.spec.Group != "stream" && w.spec.ID != command.Other {
		return
	}
	for _, k := range w.keys {
		if k.target == Stays {
			continue
		}
		switch key := (keyID{f.database, string(k.name)}); {
		case command.Is(w.args[0], "vadd"):
			u.expose(key, exposedVectorSet)
		case command.Is(w.args[0], "xgroup"), w.spec.Name == "xclaim":
			u.expose(key, exposedStream)
			u.review(key).claims++
		case u.exposed[key] != 0:
			f.noteWriteOfExposed(key, w)
		}
	}
}

func (f *follower) noteWriteOfExposed(key keyID, w *write) {
	u := f.unreplicated
	kind := u.exposed[key]
	if kind == exposedVectorSet && u.monitor != nil && !mayGoUnreplicated(w.args[0]) && w.spec.Name != "pexpireat" {
		u.replaced[key] = true
	}
	switch w.spec.Name {
	case "del", "unlink":
		u.forget(key)
	case "rename", "renamenx", "copy":
		// The changes that are not yet made up for have gone to the other key.
		switch other := w.keys[1]; {
		case other.target == Stays:
		case kind == exposedVectorSet, u.amended[key]:
			f.markDirty(f.database, other.name)
		default:
			u.expose(keyID{f.database, string(other.name)}, kind)
			u.review(keyID{f.database, string(other.name)}).everything = true
		}
	}
}

// reachUnreplicated reaches the source's present offset, and makes up for the changes
// before it that are not in the stream. It may leave keys dirty.
func (f *follower) reachUnreplicated(ctx context.Context, rehearsal bool) error {
	u := f.unreplicated
	if rehearsal && u.monitor == nil && len(u.exposed) > 0 {
		u.monitor, _ = f.source.startMonitor() // A source that denies it only makes the rounds longer.
	}
	question := []string{"INFO", "replication", "commandstats"}
	if u.monitor != nil {
		question = append(question, u.monitor.nextMark())
	}
	replies, err := f.source.ask(question)
	if err != nil {
		return err
	}
	if err := f.reachOffsetIn(ctx, replies[0]); err != nil {
		return err
	}
	var commands []monitored
	if u.monitor != nil {
		if commands, err = u.monitor.takeUntil(ctx, question[len(question)-1]); errors.Is(err, errMonitorEnded) {
			u.stopMonitor()
		} else if err != nil {
			return err
		}
	}

	counts := callCountsIn(resp.InfoFields(replies[0].String()))
	if u.monitored {
		err = f.followMonitored(commands)
	} else {
		f.suspectAll(counts)
	}
	u.counts, u.monitored = counts, u.monitor != nil
	clear(u.replaced)
	clear(u.amended)
	if err != nil {
		return err
	}
	return f.reviewGroups(ctx)
}

func (f *follower) suspectAll(counts callCounts) {
	u := f.unreplicated
	for key, kind := range u.exposed {
		switch {
		case counts[kind] == u.counts[kind]:
		case kind == exposedStream:
			u.review(key).everything = true
		default:
			f.markDirty(key.database, []byte(key.name))
			f.writes.Add(1)
		}
	}
}

func (f *follower) followMonitored(commands []monitored) error {
	u, changes := f.unreplicated, vectorChanges{}
	for _, seen := range commands {
		if len(seen.args) < 3 {
			continue
		}
		switch key := (keyID{seen.database, string(seen.args[1])}); string(seen.args[0]) {
		case "xreadgroup":
			u.noteRead(seen)
		case "xclaim", "xautoclaim":
			if u.exposed[key] == exposedStream {
				u.review(key)
			}
		default:
			changes.note(key, seen.args)
		}
	}
	return f.repeat(changes)
}
