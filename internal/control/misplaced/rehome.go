package misplaced

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"keyway/hotkey"
	"keyway/internal/base/parallel"
	"keyway/internal/control/state"
	"keyway/internal/control/transfer"
	"keyway/internal/redis/resp"
)

// stagedSuffix ends the name of a key that is on its way. It makes it a hot key's copy,
// which no client is shown and no move or backup takes.
var stagedSuffix = hotkey.CopyName("", "rehome", 0, 0)

// Rehoming brings a pool's misplaced keys to their owners. Each key goes these steps:
//
//  1. It is copied from its shard's snapshot to its owner, under another name.
//  2. RENAMENX gives it its name, unless the owner has such a key.
//  3. The owner is secured.
//  4. The misplaced key is deleted, unless it has been written since the snapshot.
//
// So it may stop anywhere. A key that is then on both shards is recognized next time.
type Rehoming struct {
	Pool
	SpoolDir string
	// Drop deletes the keys that conflict with another of their name on the owner.
	Drop bool
	// AllowEviction fills owners that lack the memory.
	AllowEviction bool
	// Secure returns the run_id of a shard's server, once what it holds is as safe as it
	// can be. An owner needs its replicas for that.
	Secure   func(ctx context.Context, shard string, isOwner bool) (runID string, err error)
	Progress func(state.Progress)
}

// Survey is what there is to do.
type Survey struct {
	Misplaced Tallies `json:"misplaced"`
	// Conflicts are those of them whose owner has a different key of the name.
	Conflicts Tallies `json:"conflicts"`
	// Owners has the sorted owners of each shard's misplaced keys.
	Owners map[string][]string `json:"-"`

	// abandoned are the staged keys of a run that was cut short, by shard.
	abandoned map[string][]key
}

// finding is one shard's part of a survey.
type finding struct {
	misplaced, conflicts Tally
	owners               map[string]bool
	abandoned            []key
}

// Survey scans every shard, and changes nothing. Finding the conflicts takes longer.
func (p Pool) Survey(ctx context.Context, withConflicts bool) (Survey, error) {
	names := p.Record.Placement.Shards()
	findings := make([]finding, len(names))
	err := parallel.Try(names, maxScans, func(index int, shard string) (err error) {
		findings[index], err = p.examine(ctx, shard, withConflicts)
		return err
	})
	s := Survey{Misplaced: Tallies{}, Conflicts: Tallies{}, Owners: map[string][]string{}, abandoned: map[string][]key{}}
	for index, shard := range names {
		found := findings[index]
		s.Misplaced.set(shard, found.misplaced)
		s.Conflicts.set(shard, found.conflicts)
		s.Owners[shard], s.abandoned[shard] = slices.Sorted(maps.Keys(found.owners)), found.abandoned
	}
	return s, err
}

func (p Pool) examine(ctx context.Context, shard string, withConflicts bool) (finding, error) {
	found, servers := finding{owners: map[string]bool{}}, p.connect(ctx)
	defer servers.close()
	isMisplaced, names := Test(p.Record, shard), p.Record.Placement.Shards()
	err := transfer.Scan(ctx, p.Server(shard), p.Databases, func(database int, keys []resp.Value) error {
		byOwner := map[string][]key{}
		for _, k := range keys {
			if isMisplaced(k.Text) {
				owner := names[p.Record.Placement.Shard(k.Text)]
				byOwner[owner], found.owners[owner] = append(byOwner[owner], key{database, k.String()}), true
				found.misplaced.Add(database, k.Text)
			} else if bytes.HasSuffix(k.Text, []byte(stagedSuffix)) {
				found.abandoned = append(found.abandoned, key{database, k.String()})
			}
		}
		if !withConflicts {
			return nil
		}
		return found.addConflicts(servers, shard, byOwner)
	})
	return found, err
}

func (f *finding) addConflicts(servers *shards, shard string, byOwner map[string][]key) error {
	for owner, keys := range byOwner {
		exists, err := servers.all(owner, keys, "", "EXISTS")
		if err != nil {
			return err
		}
		var taken []key
		for i, k := range keys {
			if exists[i].Int > 0 {
				taken = append(taken, k)
			}
		}
		_, different, err := servers.split(taken, shard, owner)
		if err != nil {
			return err
		}
		for _, k := range different {
			f.conflicts.Add(k.database, []byte(k.name))
		}
	}
	return nil
}

// Result is what a run has done.
type Result struct {
	// Rehomed keys are on their owners only, and Dropped ones were conflicts.
	Rehomed, Dropped, Bytes int64
	// Conflicts are still where they were.
	Conflicts Tallies
}

// Check says why the keys of a survey could not be copied.
func (r Rehoming) Check(ctx context.Context, survey Survey) error {
	for _, shard := range slices.Sorted(maps.Keys(survey.Misplaced)) {
		// An owner need not have room for all, since it may have misplaced keys to give.
		plan := r.plan(shard, survey.Owners[shard], func(string) bool { return true })
		plan.AllowEviction = true
		if _, err := transfer.Check(ctx, plan); err != nil {
			return err
		}
		if err := transfer.CheckDisk(ctx, plan, 0); err != nil {
			return err
		}
	}
	return r.checkRoom(ctx, survey)
}

// checkRoom refuses if no key could go at all.
func (r Rehoming) checkRoom(ctx context.Context, survey Survey) (obstacle error) {
	servers := r.connect(ctx)
	defer servers.close()
	for _, shard := range slices.Sorted(maps.Keys(survey.Misplaced)) {
		p := r.newPass(servers, shard, survey)
		if err := p.inspect(p.owners); err != nil || slices.ContainsFunc(p.owners, p.accepts) {
			return err
		}
		obstacle = p.obstacle
	}
	return obstacle
}

// plan routes a shard's misplaced keys to those of its owners that accept them.
func (r Rehoming) plan(shard string, owners []string, accepts func(owner string) bool) transfer.Plan {
	plan := transfer.Plan{Sources: []transfer.Server{r.Server(shard)}, Databases: r.Databases, SpoolDir: r.SpoolDir, AllowEviction: r.AllowEviction}
	for _, owner := range owners {
		plan.Targets = append(plan.Targets, transfer.Target{Server: r.Server(owner)})
	}
	isMisplaced, names := Test(r.Record, shard), r.Record.Placement.Shards()
	plan.Route = func(_ int, key []byte) int {
		if !isMisplaced(key) {
			return transfer.Stays
		}
		if index, found := slices.BinarySearch(owners, names[r.Record.Placement.Shard(key)]); found && accepts(owners[index]) {
			return index
		}
		return transfer.Stays
	}
	return plan
}

// Run takes the shards in turn. It comes back to one that had keys for a full owner, for
// as long as any keys leave: two shards that hold each other's can swap them bit by bit.
func (r Rehoming) Run(ctx context.Context, survey Survey) (Result, error) {
	result := Result{Conflicts: Tallies{}}
	if err := r.deleteAbandoned(ctx, survey); err != nil {
		return result, err
	}
	for waiting := slices.Sorted(maps.Keys(survey.Misplaced)); len(waiting) > 0; {
		before := result.Rehomed + result.Dropped
		var unfinished []string
		var obstacles []error
		for _, shard := range waiting {
			servers := r.connect(ctx)
			p := r.newPass(servers, shard, survey)
			err := p.run(ctx, &result)
			if servers.close(); err != nil {
				return result, err
			}
			if result.Conflicts.set(shard, p.conflicts); p.obstacle != nil {
				unfinished, obstacles = append(unfinished, shard), append(obstacles, p.obstacle)
			}
		}
		if waiting = unfinished; result.Rehomed+result.Dropped == before && len(obstacles) > 0 {
			return result, obstacles[0]
		}
	}
	if len(result.Conflicts) > 0 {
		return result, ConflictError(result.Conflicts)
	}
	return result, nil
}

func (r Rehoming) deleteAbandoned(ctx context.Context, survey Survey) (err error) {
	servers := r.connect(ctx)
	defer servers.close()
	for shard, keys := range survey.abandoned {
		_, failure := servers.all(shard, keys, "", "UNLINK")
		err = errors.Join(err, failure)
	}
	return err
}

// ConflictError says what to do about keys that conflict.
func ConflictError(conflicts Tallies) error {
	return fmt.Errorf("some misplaced keys stay where they are, since their owners have other keys of those names: %v; "+
		"read them there, and keep what you need under other names, since --drop deletes them", conflicts)
}
