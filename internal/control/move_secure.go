package control

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"keyway/internal/control/conns"
	"keyway/internal/control/failover"
	"keyway/internal/control/roles"
	"keyway/internal/control/safety"
	"keyway/internal/redis/resp"
)

// secure returns once a shard's disk, its linked replicas, and any others that could take over have all that it holds.
func (t *Task) secure(ctx context.Context, shard string, minReplicas int) (profile safety.Profile, err error) {
	if err := t.NoteCopySettings(ctx); err != nil {
		return profile, err
	}
	if err := t.warmLinks(ctx, []string{shard}); err != nil {
		return profile, err
	}
	_, failsOver := t.pool.View().Groups[shard]
	var mark failover.Report
	err = t.links.Each(context.WithoutCancel(ctx), []string{shard}, func(_ string, client *resp.Client) (err error) {
		if failsOver {
			if mark, err = roles.ReadReport(client); err != nil {
				return err
			}
		}
		profile, err = safety.Secure(ctx, client, minReplicas)
		return err
	})
	if err == nil && failsOver {
		if err = t.pool.roles.AwaitSuccessors(ctx, shard, mark); err != nil {
			err = fmt.Errorf("shard %q: %w", shard, err)
		}
	}
	return profile, err
}

// SecurePool returns once every shard's replicas, and its disk, have all that it holds.
func (t *Task) SecurePool(ctx context.Context) error {
	t.mutex.Lock()
	progress := t.progress
	t.mutex.Unlock()
	progress.Stage = "saving"
	t.Report(progress)
	return conns.EachShard(t.pool.Placement().Shards(), func(shard string) error {
		_, err := t.secure(ctx, shard, 0)
		return err
	})
}

// secureTarget is for a shard that is about to have the only copy of some keys. It first
// waits for the replicas that are not linked yet.
func (t *Task) secureTarget(ctx context.Context, shard string) (safety.Profile, error) {
	replicas, err := t.pool.roles.UsableReplicas(ctx, t.shards[shard])
	if err != nil {
		return safety.Profile{}, err
	}
	if _, managed := t.pool.View().Groups[shard]; managed {
		for _, address := range replicas {
			if err := t.pool.roles.AwaitPromotable(ctx, shard, address, t.Report); err != nil {
				return safety.Profile{}, fmt.Errorf("shard %q: %w", shard, err)
			}
		}
	}
	if t.pool.settings().WriteAck.Any() {
		return t.secure(ctx, shard, max(len(replicas), 1))
	}
	return t.secure(ctx, shard, len(replicas))
}

// profiles are by shard.
type profiles struct {
	mutex   sync.Mutex
	byShard map[string]safety.Profile
}

func (p *profiles) set(shard string, profile safety.Profile) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if p.byShard == nil {
		p.byShard = map[string]safety.Profile{}
	}
	p.byShard[shard] = profile
}

func (p *profiles) get(shard string) (profile safety.Profile, found bool) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	profile, found = p.byShard[shard]
	return profile, found
}

// shortfalls warns of each shard that would keep keys less safely than one that gives
// them, by its own settings. It leaves out those that do not answer in time.
func (t *Task) shortfalls(ctx context.Context, timeout time.Duration, targetsBySource map[string][]string) (warnings []string) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var shards []string
	for source, targets := range targetsBySource {
		shards = append(append(shards, source), targets...)
	}
	var found profiles
	shards = sortedSet(shards)
	_ = t.links.Each(ctx, shards, func(shard string, client *resp.Client) error {
		profile, err := safety.Inspect(client)
		if err == nil {
			if t.pool.settings().Failover.ByKeyway() {
				profile.Replicas = max(profile.Replicas, len(t.shards[shard].Replicas))
			}
			found.set(shard, profile)
		}
		return err
	})
	warned := map[[2]string]bool{}
	for _, source := range shards {
		theirs, _ := found.get(source)
		for _, target := range targetsBySource[source] {
			ours, answered := found.get(target)
			for _, pair := range ours.Shortfalls(theirs) {
				if lack := [2]string{target, pair[0]}; answered && !warned[lack] {
					warned[lack] = true
					warnings = append(warnings, fmt.Sprintf("keys will be less safe on shard %q, which has %s, than on %q, which has %s", target, pair[0], source, pair[1]))
				}
			}
		}
	}
	return warnings
}

func sortedSet(names ...[]string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(names...))))
}
