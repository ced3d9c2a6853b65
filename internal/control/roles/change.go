package roles

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"keyway/internal/base/parallel"
	"keyway/internal/control/conns"
	"keyway/internal/control/failover"
	"keyway/internal/control/state"
	"keyway/internal/redis/resp"
)

// sentinelNamePrefix starts the names of Redis Sentinel's connections.
const sentinelNamePrefix = "sentinel-"

// change is an attempt to give one shard's servers new roles, during one term of its group.
// Any proxy may begin one at any time: as with a job, each connection has its name before
// the term is checked, and closes those of earlier terms before it sends a command.
type change struct {
	*servers
	driver *Driver
	shard  string
	logger *slog.Logger
	// alone means that etcd is away, and that only this proxy's record changes.
	alone bool
	// held means that nobody can write to the shard, as in a switchover.
	held bool
	// Survey has the group as this term last stored it, and the latest reports.
	failover.Survey
	// changed are the servers that have been given a new role.
	changed []string
	// problems has why those that answered the survey have failed since.
	problems error
}

// beginChange stores group in a new term, unless the shard's record has changed since the survey.
func (d *Driver) beginChange(ctx context.Context, shard string, survey failover.Survey, group state.Group, alone bool) (*change, error) {
	c := &change{driver: d, shard: shard, logger: d.pool.Logger.With("shard", shard), alone: alone, Survey: survey}
	record, err := c.update(ctx, func(r *state.Record) error { return survey.Claim(r, shard, group) })
	if err != nil {
		return nil, err
	}
	c.Group, c.Reports = record.Groups[shard], slices.Clone(survey.Reports)
	term := c.Term
	prefix := fmt.Sprintf("%sroles:%08x:", conns.NamePrefix, crc32.ChecksumIEEE([]byte(d.pool.Settings().Name+"/"+shard)))
	c.servers = d.newServers(prefix+strconv.FormatUint(term, 10), func(ctx context.Context, client *resp.Client) error {
		view, err := d.view(), error(nil)
		if !alone {
			view, err = d.pool.State.Read(ctx)
		}
		if err != nil {
			return err
		}
		if view.Groups[shard].Term != term {
			return failover.ErrOvertaken
		}
		if err := errors.Join(d.pool.RefuseIfBehind(view.Record, client), d.refuseOtherManagers(client)); err != nil {
			return err
		}
		return conns.KillEarlierTerms(client, prefix, term)
	})
	return c, nil
}

// refuseOtherManagers looks for others who would choose a primary among the same servers.
func (d *Driver) refuseOtherManagers(server *resp.Client) error {
	connections, err := conns.List(server)
	if err != nil {
		return err
	}
	if index := slices.IndexFunc(connections, func(c resp.ListedClient) bool { return strings.HasPrefix(c.Name, sentinelNamePrefix) }); index >= 0 {
		return fmt.Errorf("a Sentinel at %s manages it; list the Sentinels in the pool's config, or stop them", connections[index].Address)
	}
	return conns.RefuseForeign(connections, d.pool.Fleet, true)
}

func (c *change) update(ctx context.Context, change func(*state.Record) error) (state.Record, error) {
	if c.alone {
		return c.driver.pool.State.Override(change)
	}
	return c.driver.pool.State.Update(ctx, change)
}

// commandReplicas renews the reports of some replicas, side by side, after command has seen each.
func (c *change) commandReplicas(ctx context.Context, replicas []int, command func(server *resp.Client, replica int) error) {
	parallel.Each(replicas, len(replicas), func(_, i int) {
		c.Reports[i] = c.askAfter(ctx, c.Replicas[i].Address, c.timeout, func(server *resp.Client) error { return command(server, i) })
	})
	for _, i := range replicas {
		if problem := c.Reports[i].Problem; problem != nil {
			c.problems = errors.Join(c.problems, fmt.Errorf("replica %s: %w", c.Replicas[i].Address, problem))
		}
	}
}

func (c *change) answering() (replicas []int) {
	for i, report := range c.Reports {
		if report.Answered() {
			replicas = append(replicas, i)
		}
	}
	return replicas
}

// refresh renews the reports of the servers that have answered, which opens this term's connections.
func (c *change) refresh(ctx context.Context) {
	var asking sync.WaitGroup
	if c.Primary.Answered() {
		asking.Go(func() { c.Primary = c.ask(ctx, c.Address, c.timeout) })
	}
	c.commandReplicas(ctx, c.answering(), func(*resp.Client, int) error { return nil })
	asking.Wait()
}

// detach gives the replicas a primary that cannot exist. REPLICAOF NO ONE would start
// a history of their own, and cost each of those passed over a full copy.
func (c *change) detach(ctx context.Context) {
	ours := slices.DeleteFunc(c.answering(), func(i int) bool { return c.Replicas[i].State == state.Listed && c.Reports[i].Reach(c.History) < 0 })
	c.commandReplicas(ctx, ours, func(server *resp.Client, _ int) error {
		// An earlier term may have promoted it since the survey. A server remembers only
		// one former history, so after a second promotion its writes would not count.
		if report, err := ReadReport(server); err != nil || report.Follows == "" {
			return err
		}
		return send(server, detachCommand())
	})
}

func detachCommand() []string { return []string{"REPLICAOF", "127.0.0.1", "0"} }

// promote makes the candidate a primary, and then the shard's. check, if set, may refuse the record.
func (c *change) promote(ctx context.Context, candidate int, kind state.EventKind, reason string, check func(state.Record) error) error {
	address, before := c.Address, c.Survey
	if candidate != failover.SamePrimary {
		address = c.Replicas[candidate].Address
	}
	promoted := c.askAfter(ctx, address, c.timeout, func(server *resp.Client) error {
		if kind == state.Forced { // Its own writes may have been in the middle of being saved.
			defer resumeWrites(server)
		}
		return send(server, []string{"REPLICAOF", "NO", "ONE"})
	})
	if !promoted.Answered() {
		return fmt.Errorf("promoting %s: %w", address, promoted.Problem)
	}
	if !before.StillIs(candidate, promoted) {
		return fmt.Errorf("%s has restarted since it was chosen", address)
	}
	var after failover.Survey
	_, err := c.update(ctx, func(r *state.Record) (err error) {
		if check != nil {
			if err := check(*r); err != nil {
				return err
			}
		}
		after, err = before.StorePrimary(r, candidate, promoted, state.Event{Time: time.Now().UTC(), Kind: kind, Shard: c.shard, Reason: reason})
		return err
	})
	if err != nil {
		return err
	}
	c.Survey, c.changed = after, append(c.changed, address)
	c.driver.pool.CountPromotion(kind)
	c.logger.Warn("the shard has a new primary", "kind", string(kind), "from", before.Address, "to", address, "reason", reason)
	return nil
}

// repoint has every replica that is misdirected follow the primary. That also fences a former
// primary: it refuses writes from then on, and its clients must connect and check again.
func (c *change) repoint(ctx context.Context) error {
	_, misdirected := c.Reconcile()
	host, port, _ := net.SplitHostPort(c.Address)
	follow := []string{"REPLICAOF", host, port}
	c.commandReplicas(ctx, misdirected, func(server *resp.Client, i int) error {
		switch c.driver.offerLogin(ctx, server, c.Address); {
		case c.Reports[i].Follows != "":
			return send(server, follow)
		case c.held:
			return demote(server, follow)
		}
		return c.demoteUnlessDiverged(server, i, follow)
	})
	for _, i := range misdirected {
		if address := c.Replicas[i].Address; c.Reports[i].Answered() {
			c.changed = append(c.changed, address)
			c.logger.Info("a replica follows the primary", "replica", address, "primary", c.Address)
		}
	}
	return c.problems
}

// release has the servers that run from a config file note their new roles in it.
func (c *change) release(ctx context.Context) {
	_ = conns.EachShard(c.changed, func(address string) error {
		return c.ask(ctx, address, c.timeout, []string{"CONFIG", "REWRITE"}).Problem
	})
	c.Close()
}
