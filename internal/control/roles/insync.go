package roles

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"keyway/conf"
	"keyway/internal/control/conns"
	"keyway/internal/control/failover"
	"keyway/internal/control/state"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
)

// surveysUntilOut is how often in a row a member may be out of step although no write waits for it.
const surveysUntilOut = 2

// Ack is how a record's writes are acknowledged. A fleet with a proxy of an older release keeps no in-sync set.
func Ack(settings conf.Pool, record state.Record) conf.WriteAck {
	if ack := settings.Ack(); ack.Mode != conf.AckInSync || !record.Outdated() {
		return ack
	}
	return conf.WriteAck{Mode: conf.AckPrimary}
}

func (d *Driver) ack() conf.WriteAck { return Ack(d.pool.Settings(), d.view().Record) }

// keepInSync takes the replicas out of a sound shard's set that no longer belong there, and
// brings in those that do. earlier is the primary's report in the survey before this.
func (m *monitor) keepInSync(ctx context.Context, survey failover.Survey, earlier failover.Report) (err error) {
	shard, view := m.primary.Name, m.view()
	var joining []int
	for i, replica := range survey.Replicas {
		member := replica.Sync != state.OutOfSync
		switch {
		case member && survey.Void(i):
			err = errors.Join(err, m.takeOut(ctx, shard, replica.Address, "has restarted, or its replica-priority is 0", nil))
		case member && m.lapses.counts[replica.Address] >= surveysUntilOut:
			err = errors.Join(err, m.takeOut(ctx, shard, replica.Address, "does not follow the primary", nil))
		case replica.Sync != state.InSync && survey.MayJoin(i, earlier) && !anyMisses(view.Members, state.Server{Name: shard, Address: replica.Address}):
			joining = append(joining, i)
		}
	}
	// A join would overtake a switchover, and no proxy confirms one in a hold.
	if job := view.Job; len(joining) == 0 || job != nil && (job.Shard == shard || job.Phase == state.Holding) {
		return err
	}
	return errors.Join(err, m.join(ctx, survey, joining))
}

func anyMisses(members []state.Member, replica state.Server) bool {
	return slices.ContainsFunc(members, func(member state.Member) bool { return slices.Contains(member.Missed, replica) })
}

// join takes the steps that package failover asks for. What would stop it for good is tried
// first, so that no write waits for such a replica.
func (m *monitor) join(ctx context.Context, survey failover.Survey, replicas []int) (problems error) {
	shard := m.primary.Name
	replicas = slices.DeleteFunc(replicas, func(i int) bool {
		err := m.sendCheckpoint(ctx, survey, survey.Replicas[i].Address)
		problems = errors.Join(problems, err)
		return err != nil
	})
	if len(replicas) == 0 {
		return problems
	}
	var fenced uint64
	err := m.onPrimary(ctx, survey, func(primary *resp.Client) error {
		if !m.pool.Shared {
			return nil
		}
		marks, err := fence.Inspect(primary)
		fenced, _ = marks.Joins(m.pool.Settings().Name)
		return err
	})
	if err != nil {
		return fmt.Errorf("no replica can join the in-sync set: %w", err)
	}
	// A join that was cut short goes on, rather than begin again.
	record, fresh := m.view().Record, slices.DeleteFunc(slices.Clone(replicas), func(i int) bool { return survey.Replicas[i].Sync == state.Joining })
	if len(fresh) > 0 {
		if record, err = m.pool.State.Update(ctx, func(r *state.Record) error { return survey.BeginJoin(r, shard, fresh, fenced) }); err != nil {
			return err
		}
	}
	if err := m.fenceProxies(ctx, survey, record.Joins); err != nil {
		return fmt.Errorf("no replica can join the in-sync set: %w", err)
	}
	for _, replica := range record.Groups[shard].Replicas {
		if !slices.Contains(replicas, survey.Index(replica.Address)) {
			continue
		}
		err := m.sendCheckpoint(ctx, survey, replica.Address)
		if err == nil {
			_, err = m.pool.State.Update(ctx, func(r *state.Record) error { return survey.CompleteJoin(r, shard, replica) })
		}
		if problems = errors.Join(problems, err); err == nil {
			m.logger.Info("a replica is in sync", "replica", replica.Address)
		}
	}
	return problems
}

// fenceProxies returns once no proxy can use the primary without knowing of a join.
func (d *Driver) fenceProxies(ctx context.Context, survey failover.Survey, joins uint64) error {
	behind := func(member state.Member) bool { return member.Joins < joins }
	waiting, cancel := context.WithTimeout(ctx, max(d.pool.Settings().Failover.DownAfter, conns.ShortTimeout))
	defer cancel()
	view, err := d.pool.State.Await(waiting, func(view state.View) bool { return !slices.ContainsFunc(view.Members, behind) })
	if !d.pool.Shared {
		return err
	}
	return d.onPrimary(ctx, survey, func(primary *resp.Client) error {
		if err := fence.RaiseJoins(primary, d.pool.Settings().Name, joins); err != nil {
			return err
		}
		connections, err := conns.List(primary)
		if err != nil {
			return err
		}
		killed, err := conns.Kill(primary, connections, func(link resp.ListedClient) bool {
			proxy, isProxy := fence.ProxyOf(link.Name)
			return isProxy && strings.HasPrefix(proxy, d.pool.Fleet) &&
				!slices.ContainsFunc(view.Members, func(member state.Member) bool { return member.ID == proxy && !behind(member) })
		})
		if killed > 0 {
			d.pool.Logger.Warn("closed the links of proxies that have not confirmed a replica's join", "primary", survey.Address, "links", killed)
		}
		return err
	})
}

// onPrimary lends a connection to a survey's primary, if that is still the process which the record names.
func (d *Driver) onPrimary(ctx context.Context, survey failover.Survey, use func(*resp.Client) error) error {
	servers := d.newServers(conns.NamePrefix, nil)
	defer servers.Close()
	return servers.Use(ctx, survey.Address, func(_ string, primary *resp.Client) error {
		report, err := ReadReport(primary)
		if err != nil {
			return err
		}
		if failover.Diagnose(survey.Group, report) != failover.Healthy {
			return failover.ErrOvertaken
		}
		return use(primary)
	})
}

// sendCheckpoint returns once a replica has all that the primary had at the call. It finds
// that out as the proxies do for each write, and so also shows that they can.
func (d *Driver) sendCheckpoint(ctx context.Context, survey failover.Survey, address string) error {
	servers, channel := d.newServers(conns.NamePrefix, nil), fence.NewCheckpointChannel()
	defer servers.Close()
	ctx, cancel := context.WithTimeoutCause(ctx, servers.timeout, fmt.Errorf("it has not caught up within %v", servers.timeout))
	defer cancel()
	err := servers.Use(ctx, address, func(_ string, replica *resp.Client) error {
		err := send(replica, []string{"SSUBSCRIBE", channel})
		if err == nil {
			err = d.onPrimary(ctx, survey, func(primary *resp.Client) error { return send(primary, []string{"SPUBLISH", channel, ""}) })
		}
		if err == nil {
			_, err = replica.Receive()
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("replica %s cannot join the in-sync set: %w", address, err)
	}
	return nil
}

// takeOut takes a replica out of its shard's set, unless the fault may be the primary's: the
// set is then about to be needed. stillLate, if set, has the last word once the primary has answered.
func (d *Driver) takeOut(ctx context.Context, shard, address, fault string, stillLate func() bool) error {
	servers, survey := d.newServers(conns.NamePrefix, nil), unsurveyed(d.view().Record, shard)
	defer servers.Close()
	if survey.Primary = servers.ask(ctx, survey.Address, servers.timeout); survey.Health() != failover.Healthy || stillLate != nil && !stillLate() {
		return nil
	}
	if down, _ := failover.Agreed(d.view().Members, state.Server{Name: shard, Address: survey.Address}, d.pool.Settings().Failover.Quorum); down {
		return nil
	}
	var left bool
	record, err := d.pool.State.Update(ctx, func(r *state.Record) error {
		err := survey.Leave(r, address, state.Event{Time: time.Now().UTC(), Shard: shard, Reason: fmt.Sprint("replica ", address, " ", fault)})
		left = err == nil
		return err
	})
	if err == nil && left {
		d.pool.Logger.Warn("a replica has left the in-sync set", "shard", shard, "replica", address, "reason", "it "+fault, "alone", record.Groups[shard].Alone())
	}
	return err
}
