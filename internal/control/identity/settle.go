package identity

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"keyway/conf"
	"keyway/internal/base/parallel"
	"keyway/internal/control/state"
	"keyway/internal/shard/fence"
)

// Settle returns the record to start from, given the stored one or else the config's
// seed. It fails, and changes nothing, if serving by the config would hide data.
func (p Pool) Settle(ctx context.Context, known state.Record, stored bool) (state.Record, error) {
	s := &search{Pool: p, unstored: !stored}
	record, err := s.recover(ctx, known)
	if err == nil {
		s.followSwaps(&record)
		err = s.verify(ctx, record)
	}
	if err == nil && record.Identity.Seeded {
		return record, s.refuseFormerServers()
	}
	if err == nil || stored || s.chooseID() == "" {
		return record, err
	}
	// Labels on servers that hold nothing stand in the way of nothing worth keeping.
	if !slices.ContainsFunc(s.reports, func(r report) bool { return !r.isEmpty() }) {
		if fresh, failure := s.startOver(ctx, known); failure == nil {
			return fresh, nil
		}
	}
	return record, fmt.Errorf("%w.\nThe labels on the servers say so. If they are to be a new pool instead, see `keyway reseed --help`", err)
}

// Verify is the part of [Pool.Settle] that a reload needs: it fails if the config gives
// a shard a new address, and the shard's data is not there.
func (p Pool) Verify(ctx context.Context, record state.Record) error {
	amended, err := state.Admit(record, p.Config, p.Shared)
	if err != nil || record.Identity.Seeded {
		return err
	}
	for _, shard := range p.Config.Shards {
		if amended.Addresses[shard.Name] != record.Addresses[shard.Name] {
			if err := p.verifyNewAddress(ctx, amended, shard.Name, p.ask(ctx, shard.Primary)); err != nil {
				return err
			}
		}
	}
	return nil
}

// refuseFormerServers finds a first start on nothing but servers that have left a pool of another
// name. That may be a new pool, or the old one renamed, with an outdated config and no state.
func (s *search) refuseFormerServers() error {
	var left []fence.Label
	for _, r := range s.reports {
		if left = s.rivals(r.Marks, ""); len(left) == 0 || !r.lacks(s.Config.Database) {
			return nil
		}
	}
	if len(left) == 0 {
		return nil
	}
	return fmt.Errorf("all its servers have been removed from a pool called %q. If this is that pool, list its present servers in the config; "+
		"if it is a new one, run `keyway reseed`", left[0].Pool)
}

// followSwaps lets a config give a shard the address that another had, if the label there agrees.
func (s *search) followSwaps(record *state.Record) {
	for _, shard := range s.Config.Shards {
		r, _ := s.report(shard.Primary)
		label, _ := r.Label(record.Identity.ID)
		wasAnothers := slices.ContainsFunc(record.Placement.Shards(), func(other string) bool {
			return other != shard.Name && record.Addresses[other] == shard.Primary.String()
		})
		if _, grouped := record.Groups[shard.Name]; wasAnothers && label.Shard == shard.Name && !grouped && !s.Shared {
			*record = record.Clone()
			record.SetPrimary(state.Server{Name: shard.Name, Address: shard.Primary.String()})
			record.Serial++
		}
	}
}

func (s *search) verify(ctx context.Context, record state.Record) error {
	amended, err := state.Admit(record, s.Config, s.Shared)
	if err != nil {
		return err
	}
	shards, err := s.askAbout(ctx, amended)
	if err != nil {
		return err
	}
	problems := make([]error, len(shards))
	parallel.Each(shards, maxServersAtOnce, func(i int, shard conf.Shard) {
		r, asked := s.report(shard.Primary)
		switch {
		case !asked || !slices.Contains(amended.Placement.Shards(), shard.Name):
		case amended.Addresses[shard.Name] != record.Addresses[shard.Name] && !record.Identity.Seeded:
			problems[i] = s.verifyNewAddress(ctx, amended, shard.Name, r)
		case r.problem == nil:
			problems[i] = withWayOut(amended, s.check(ctx, amended, shard.Name, r))
			s.NoteLabels(r.Labels)
		}
	})
	if index := slices.IndexFunc(problems, func(problem error) bool { return problem != nil }); index >= 0 {
		return problems[index]
	}
	return nil
}

// check fails if a server that has answered must not be served as a shard.
func (p Pool) check(ctx context.Context, record state.Record, shard string, r report) error {
	id := record.Identity.ID
	if record.Outdated() { // It has no room for an ID.
		return nil
	}
	err := p.checkLabels(id, shard, r)
	if _, labelled := r.Label(id); labelled || err != nil {
		return err
	}
	if record.Identity.Seeded {
		if err := p.checkUnused(record, r); err != nil {
			return err
		}
	} else if id == "" || r.denied { // The lack of a label says nothing.
		return nil
	}
	return p.checkKeys(ctx, record, shard, r)
}

// checkUnused looks for the signs of an earlier pool whose record no label has given back.
func (p Pool) checkUnused(record state.Record, r report) error {
	known := []string{p.Config.Name}
	for _, sibling := range p.Siblings {
		known = append(known, sibling.Name)
	}
	for _, label := range r.Labels {
		if known = append(known, label.Pool); label.Pool == p.Config.Name && label.Shard != "" && label.Database != p.Config.Database {
			return fmt.Errorf("the server at %s keeps this pool's keys in database %d, and the config says %d. "+
				"Restore `database`, or give the pool another name if it is a new one", r.address, label.Database, p.Config.Database)
		}
	}
	number, _ := r.Fence(p.Config.Name)
	if (number > record.Fence || r.HasOtherFence(known) && !r.lacks(p.Config.Database)) && len(p.claims(r.Marks)) == 0 {
		return fmt.Errorf("the server at %s has served a pool under state that is lost, and has no label to read it back from. "+
			"Put the data folder or an export of the state back. Failing that, list every shard in the config, "+
			"run `keyway reseed`, start, and run `keyway rehome`", r.address)
	}
	return nil
}

func (p Pool) verifyNewAddress(ctx context.Context, record state.Record, shard string, r report) error {
	id := record.Identity.ID
	own, labelled := r.Label(id)
	err := p.checkLabels(id, shard, r)
	switch {
	case r.problem != nil:
		return fmt.Errorf("shard %q has a new address, %s, and its data must be seen there first: %w", shard, r.address, r.problem)
	case err != nil || labelled && own.Shard == shard:
	case r.isEmpty() || p.Config.HasOneDatabase() && r.lacks(p.Config.Database):
		err = r.mismatch(shard, "it is empty")
	case id != "" && !r.denied:
		err = r.mismatch(shard, "it lacks the shard's label")
	default:
		err = p.checkKeys(ctx, record, shard, r)
	}
	return withWayOut(record, err)
}

// withWayOut tells the operator what to do about a server that is not its shard.
func withWayOut(record state.Record, err error) error {
	mismatch, isMismatch := errors.AsType[*MismatchError](err)
	switch {
	case !isMismatch:
		return err
	case record.Identity.Seeded:
		return fmt.Errorf("%w.\nGive the pool the shards, in the order and with the routing, that the data was written under. "+
			"Or run `keyway reseed` to start all the same, and then `keyway rehome` to bring the keys to their owners", err)
	}
	return fmt.Errorf("%w.\nMake the address lead to the server with the shard's data; `keyway shard add` and `shard remove` move that to another. "+
		"If it is on this server after all, or lost for good, `keyway reseed --shard %q` accepts the server as it is", err, mismatch.Shard)
}
