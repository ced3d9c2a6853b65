package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"keyway/internal/control/failover"
	"keyway/internal/control/safety"
	"keyway/internal/control/state"
	"keyway/internal/resp"
)

// secure returns once a shard's linked replicas, and its disk, have all that it holds.
func (t *Task) secure(ctx context.Context, shard string, minReplicas int) (profile safety.Profile, err error) {
	if err := t.warmLinks(ctx, []string{shard}); err != nil {
		return profile, err
	}
	err = t.links.each(context.WithoutCancel(ctx), []string{shard}, func(_ string, client *resp.Client) (err error) {
		profile, err = safety.Secure(ctx, client, minReplicas)
		return err
	})
	return profile, err
}

// secureTarget is for a shard that is about to have the only copy of some keys. It first
// waits for the replicas that are not linked yet.
func (t *Task) secureTarget(ctx context.Context, shard string) (safety.Profile, error) {
	replicas, err := t.usableReplicas(ctx, shard)
	if err != nil {
		return safety.Profile{}, err
	}
	if _, steered := t.pool.View().Groups[shard]; steered {
		for _, address := range replicas {
			if err := t.awaitPromotable(ctx, shard, address); err != nil {
				return safety.Profile{}, fmt.Errorf("shard %q: %w", shard, err)
			}
		}
	}
	if t.pool.settings().WriteAck.Any() {
		return t.secure(ctx, shard, max(len(replicas), 1))
	}
	return t.secure(ctx, shard, len(replicas))
}

// awaitPromotable also waits for the record, in which a replica that took long over its
// first copy is lapsed until the warden has seen it in step.
func (t *Task) awaitPromotable(ctx context.Context, shard, address string) error {
	servers := t.pool.newServers(taskNamePrefix, nil)
	defer servers.close()
	if _, err := t.awaitReplica(ctx, servers, shard, address); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, maxLinkWait)
	defer cancel()
	_, err := t.pool.state.Await(ctx, func(view state.View) bool {
		group := view.Groups[shard]
		return slices.Contains(group.Replicas, state.Replica{Address: address, State: state.Attached})
	})
	if err != nil {
		return fmt.Errorf("replica %s is not yet fit to be promoted: %w", address, err)
	}
	return nil
}

// usableReplicas lists those of a shard's replicas that follow it, or can be made to. If
// Keyway fails the shard over, there must be one, and a new shard needs all that it was given.
func (t *Task) usableReplicas(ctx context.Context, name string) (addresses []string, err error) {
	record, shard := t.pool.View().Record, t.shards[name]
	if len(shard.Replicas) == 0 {
		return nil, nil
	}
	if _, listed := record.Groups[name]; !listed {
		record = state.Record{Addresses: map[string]string{name: shard.Primary.Addr}, Placement: record.Placement}
		for _, replica := range shard.Replicas {
			record.AddReplica(state.Server{Name: name, Address: replica.Addr})
		}
	}
	servers := t.pool.newServers(taskNamePrefix, nil)
	defer servers.close()
	survey, steered := servers.survey(ctx, record, name, true), t.pool.settings().Failover.ByKeyway()
	var obstacle error
	for i, replica := range survey.Replicas {
		if problem := unusable(survey, i, steered); problem == nil {
			addresses = append(addresses, replica.Address)
		} else {
			obstacle = cmp.Or(obstacle, fmt.Errorf("replica %s of shard %q: %w", replica.Address, name, problem))
		}
	}
	switch {
	case obstacle == nil || !steered:
	case !slices.Contains(record.Placement.Shards(), name):
		return nil, obstacle
	case len(addresses) == 0:
		return nil, fmt.Errorf("%w; keys that go to the shard would have no replica, so bring that one back, or replace it with `keyway replica add`", obstacle)
	}
	return addresses, nil
}

func unusable(survey failover.Survey, replica int, steered bool) error {
	switch report := survey.Reports[replica]; {
	case !report.Answered():
		return report.Problem
	case steered:
		return survey.CheckReplica(replica)
	case report.Follows != survey.Address && report.History != survey.Primary.History:
		return errors.New("it does not follow the primary")
	}
	return nil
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
	_ = t.links.each(ctx, shards, func(shard string, client *resp.Client) error {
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
