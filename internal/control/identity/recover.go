package identity

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"keyway/conf"
	"keyway/internal/base/parallel"
	"keyway/internal/control/state"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
)

// search asks each of a pool's servers once.
type search struct {
	Pool
	// unstored says that the known record is only a seed, which no store has yet.
	unstored bool
	// reports are in the order asked, which puts the config's servers first.
	reports []report
}

func (s *search) report(address conf.Address) (found report, asked bool) {
	index := slices.IndexFunc(s.reports, func(r report) bool { return r.address.Addr == address.Addr })
	if index < 0 {
		return report{}, false
	}
	return s.reports[index], true
}

func (s *search) askAll(ctx context.Context, shards []conf.Shard) {
	first := len(s.reports)
	for _, shard := range shards {
		for _, address := range shard.Servers() {
			if _, asked := s.report(address); !asked && address.Addr != "" {
				s.reports = append(s.reports, report{address: address})
			}
		}
	}
	parallel.Each(s.reports[first:], maxServersAtOnce, func(i int, r report) { s.reports[first+i] = s.ask(ctx, r.address) })
}

func (s *search) askAbout(ctx context.Context, record state.Record) ([]conf.Shard, error) {
	shards, err := s.Locate(ctx, record)
	s.askAll(ctx, slices.Concat(s.Config.Shards, shards))
	return shards, err
}

// recover returns the newest record that the servers lead to, or known if that is as new.
// A config may list only servers that have long left, so it follows the addresses in each
// record that it finds.
func (s *search) recover(ctx context.Context, known state.Record) (state.Record, error) {
	shards, err := s.askAbout(ctx, known)
	id := known.Identity.ID
	if id == "" {
		id = s.chooseID()
	}
	label, holder, found := s.newest(id)
	if err != nil || !found {
		return known, err
	}
	// The proxies of one pool under two names would not wait for each other.
	renamed := label.Pool != s.Config.Name
	if renamed {
		if err := s.RefuseIfServed(ctx, label.Pool); err != nil {
			return known, err
		}
	}
	// A record that goes back to a name must be newer than the labels, or they would keep the other.
	renamed = renamed && label.Revision.Compare(known.Revision()) > 0
	if known.Identity.ID != "" && !renamed && !label.Revision.Ahead(known.Revision()) {
		return known, nil
	}
	var record state.Record
	for read := (fence.Revision{}); label.Revision.Compare(read) > 0; label, holder, _ = s.newest(id) {
		if record, err = s.readRecord(ctx, label, holder); err != nil {
			return known, err
		}
		if shards, err = s.askAbout(ctx, record); err != nil {
			return known, err
		}
		read = record.Revision()
	}
	if !renamed && !supersedes(record, known) {
		if !known.Outdated() {
			known.Identify(id, s.Config)
		}
		return known, nil
	}
	if err := cmp.Or(s.refuseCopies(record, shards), s.refuseDoubtful(ctx, record, shards)); err != nil {
		return known, err
	}
	return s.continued(record, known), nil
}

// chooseID finds the pool that the servers belong to, for a record that names none. A
// server that has left a pool points the way to it only under the same name.
func (s *search) chooseID() string {
	var labels []fence.Label
	for _, r := range s.reports {
		labels = append(labels, s.claims(r.Marks)...)
	}
	if len(labels) == 0 {
		return ""
	}
	rank := func(label fence.Label) (points int) {
		if label.Shard != "" {
			points += 2
		}
		if label.Pool == s.Config.Name {
			points++
		}
		return points
	}
	return slices.MaxFunc(labels, func(a, b fence.Label) int { return rank(a) - rank(b) }).ID
}

// claims returns the labels that may be this pool's, while it has no ID.
func (p Pool) claims(marks fence.Marks) []fence.Label {
	return slices.DeleteFunc(p.rivals(marks, ""), func(label fence.Label) bool { return label.Shard == "" && label.Pool != p.Config.Name })
}

func (s *search) newest(id string) (newest fence.Label, holder conf.Address, found bool) {
	for _, r := range s.reports {
		if label, labelled := r.Label(id); labelled && (!found || label.Revision.Compare(newest.Revision) > 0) {
			newest, holder, found = label, r.address, true
		}
	}
	return newest, holder, found
}

func (s *search) readRecord(ctx context.Context, label fence.Label, holder conf.Address) (state.Record, error) {
	var packed []byte
	err := s.Use(ctx, holder, func(server *resp.Client) (err error) {
		packed, err = label.ReadRecord(server)
		return err
	})
	if err != nil {
		return state.Record{}, fmt.Errorf("reading the pool's state from %s: %w", holder, err)
	}
	record, err := state.Unpack(packed, "the label on "+holder.String())
	if err == nil && record.Revision().Compare(label.Revision) < 0 {
		err = fmt.Errorf("the label on %s is newer than the record in it", holder)
	}
	return record, err
}

// supersedes reports whether a record from the servers knows better than this proxy's own.
func supersedes(found, known state.Record) bool {
	switch {
	case found.Revision().Ahead(known.Revision()):
		return true
	case known.Identity.Seeded:
		return found.Origin != known.Origin
	}
	return found.Placement.Epoch() == known.Placement.Epoch() && !found.SamePlacement(known)
}

// continued makes a record from the servers the next in this proxy's own history. It keeps
// a serial that is no higher than etcd's, which may have gone on in the meantime.
func (s *search) continued(record, known state.Record) state.Record {
	if !s.unstored {
		record.Origin = known.Origin
	}
	record.Serial, record.Overrides = max(record.Serial, known.Serial), max(record.Overrides, known.Overrides)
	// No label is written during a hold, which raises the fence.
	record.Fence = max(record.Fence, known.Fence, s.highestFence(record.Identity.Name), s.highestFence(s.Config.Name))
	record.Joins = max(record.Joins, known.Joins)
	for _, group := range record.Groups { // A replica may have left its set since the label was written.
		group.LeaveAll()
	}
	return record
}

func (s *search) highestFence(pool string) (highest uint64) {
	for _, r := range s.reports {
		number, _ := r.Fence(pool)
		highest = max(highest, number)
	}
	return highest
}

// refuseCopies keeps a pool on copies of another's servers from following their labels to the originals.
func (s *search) refuseCopies(record state.Record, shards []conf.Shard) error {
	isPrimaryOf := func(r report, shard string) bool {
		label, _ := r.Label(record.Identity.ID)
		return label.Shard == shard && !r.replica
	}
	for _, listed := range s.Config.Shards {
		index := slices.IndexFunc(shards, func(shard conf.Shard) bool { return shard.Name == listed.Name })
		server := state.Server{Name: listed.Name, Address: listed.Primary.String()}
		if index < 0 || slices.Contains(record.Servers(server.Name), server.Address) || slices.Contains(record.Retired, server) {
			continue
		}
		copied, _ := s.report(listed.Primary)
		if original, _ := s.report(shards[index].Primary); isPrimaryOf(copied, server.Name) && isPrimaryOf(original, server.Name) && copied.runID != original.runID {
			return fmt.Errorf("the server at %s is a copy of shard %q, which still runs at %s; name that one in the config, or stop it",
				copied.address, server.Name, original.address)
		}
	}
	return nil
}

// refuseDoubtful fails where a record from the servers may not be the last word: its job
// is still being run, or only a silent server would know what came after it.
func (s *search) refuseDoubtful(ctx context.Context, record state.Record, shards []conf.Shard) error {
	answering := 0
	var silentReplica error
	for _, shard := range shards {
		primary, _ := s.report(shard.Primary)
		if primary.problem == nil {
			answering++
		} else if mayHaveCommitted(record, shard.Name) {
			return fmt.Errorf("the state was lost during %q, and shard %q may know how that ended; bring it back at %s: %w",
				record.Job.Description, shard.Name, shard.Primary, primary.problem)
		}
		for i, replica := range record.Groups[shard.Name].Replicas {
			if r, _ := s.report(shard.Replicas[i]); r.problem != nil && primary.problem == nil && replica.State == state.Attached {
				silentReplica = fmt.Errorf("the state was lost, and replica %s may have taken over shard %q since; bring it back: %w", r.address, shard.Name, r.problem)
			}
		}
	}
	if silentReplica != nil && answering == 1 { // Any other shard would have been told.
		return silentReplica
	}
	if record.Job == nil {
		return nil
	}
	if err := s.refuseOtherProxies(ctx); err != nil {
		return fmt.Errorf("the shards say that %q is under way: %w", record.Job.Description, err)
	}
	return nil
}

func mayHaveCommitted(record state.Record, shard string) bool {
	job := record.Job
	return job != nil && job.Move != nil && job.Phase < state.Sweeping && slices.Contains(job.Move.Targets, shard)
}

func (s *search) refuseOtherProxies(ctx context.Context) error {
	for _, r := range s.reports {
		if r.problem != nil {
			continue
		}
		if err := s.Use(ctx, r.address, s.RefuseOtherProxies); err != nil {
			return err
		}
	}
	return nil
}
