package control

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

	"keyway/internal/control/failover"
	"keyway/internal/control/state"
	"keyway/internal/resp"
)

// sentinelNamePrefix starts the names of Redis Sentinel's connections.
const sentinelNamePrefix = "sentinel-"

// helm changes the roles of one shard's servers, during one term of its group. Any
// proxy may take it at any time: as with a job, each connection has its name before
// the term is checked, and closes those of earlier terms before it gives an order.
type helm struct {
	*servers
	pool   *Pool
	shard  string
	logger *slog.Logger
	// alone means that etcd is away, and that only this proxy's record changes.
	alone bool
	// Survey has the group as this term last stored it, and the latest reports.
	failover.Survey
	// changed are the servers that have been given a new role.
	changed []string
	// problems has why those that answered the survey have failed since.
	problems error
}

// takeHelm stores group in a new term, unless the shard's record has changed since the survey.
func (p *Pool) takeHelm(ctx context.Context, shard string, survey failover.Survey, group state.Group, alone bool) (*helm, error) {
	h := &helm{pool: p, shard: shard, logger: p.logger.With("shard", shard), alone: alone, Survey: survey}
	record, err := h.update(ctx, func(r *state.Record) error { return survey.Claim(r, shard, group) })
	if err != nil {
		return nil, err
	}
	h.Group, h.Reports = record.Groups[shard], slices.Clone(survey.Reports)
	term := h.Term
	prefix := fmt.Sprintf("%sroles:%08x:", taskNamePrefix, crc32.ChecksumIEEE([]byte(p.Name()+"/"+shard)))
	h.servers = p.newServers(prefix+strconv.FormatUint(term, 10), func(ctx context.Context, client *resp.Client) error {
		view, err := p.View(), error(nil)
		if !alone {
			view, err = p.state.Read(ctx)
		}
		if err != nil {
			return err
		}
		if view.Groups[shard].Term != term {
			return failover.ErrOvertaken
		}
		if err := errors.Join(p.labels.RefuseIfBehind(view.Record, client), p.plane.refuseRivals(client)); err != nil {
			return err
		}
		connections, err := listConnections(client)
		if err == nil {
			_, err = kill(client, connections, ofEarlierTerm(prefix, term))
		}
		return err
	})
	return h, nil
}

// refuseRivals looks for others who would choose a primary among the same servers.
func (p *Plane) refuseRivals(server *resp.Client) error {
	connections, err := listConnections(server)
	if err != nil {
		return err
	}
	if index := slices.IndexFunc(connections, func(c connection) bool { return strings.HasPrefix(c.name, sentinelNamePrefix) }); index >= 0 {
		return fmt.Errorf("a Sentinel at %s manages it; list the Sentinels in the pool's config, or stop them", connections[index].address)
	}
	return p.refuseStrangers(connections, true)
}

func (h *helm) update(ctx context.Context, change func(*state.Record) error) (state.Record, error) {
	if h.alone {
		return h.pool.state.Override(change)
	}
	return h.pool.state.Update(ctx, change)
}

// orderReplicas renews the reports of some replicas, side by side, after order has seen each
// with its last report.
func (h *helm) orderReplicas(ctx context.Context, replicas []int, order func(*resp.Client, failover.Report) error) {
	var asking sync.WaitGroup
	for _, i := range replicas {
		asking.Go(func() {
			h.Reports[i] = h.askAfter(ctx, h.Replicas[i].Address, h.timeout, func(server *resp.Client) error { return order(server, h.Reports[i]) })
		})
	}
	asking.Wait()
	for _, i := range replicas {
		if problem := h.Reports[i].Problem; problem != nil {
			h.problems = errors.Join(h.problems, fmt.Errorf("replica %s: %w", h.Replicas[i].Address, problem))
		}
	}
}

func (h *helm) answering() (replicas []int) {
	for i, report := range h.Reports {
		if report.Answered() {
			replicas = append(replicas, i)
		}
	}
	return replicas
}

// look renews the reports of the servers that have answered, which opens this term's connections.
func (h *helm) look(ctx context.Context) {
	var asking sync.WaitGroup
	if h.Primary.Answered() {
		asking.Go(func() { h.Primary = h.ask(ctx, h.Address, h.timeout) })
	}
	h.orderReplicas(ctx, h.answering(), func(*resp.Client, failover.Report) error { return nil })
	asking.Wait()
}

// detach gives the replicas a primary that cannot exist. REPLICAOF NO ONE would start
// a history of their own, and cost each of those passed over a full copy.
func (h *helm) detach(ctx context.Context) {
	ours := slices.DeleteFunc(h.answering(), func(i int) bool { return h.Replicas[i].State == state.Listed && h.Reports[i].Reach(h.History) < 0 })
	h.orderReplicas(ctx, ours, func(server *resp.Client, report failover.Report) error {
		if report.Follows == "" {
			return nil
		}
		return give(server, detachOrder())
	})
}

func detachOrder() []string { return []string{"REPLICAOF", "127.0.0.1", "0"} }

// crown makes the candidate a primary, and then the shard's. still, if set, has the last word.
func (h *helm) crown(ctx context.Context, candidate int, kind state.EventKind, reason string, still func(state.Record) error) error {
	address, before := h.Address, h.Survey
	if candidate != failover.SamePrimary {
		address = h.Replicas[candidate].Address
	}
	promoted := h.ask(ctx, address, h.timeout, []string{"REPLICAOF", "NO", "ONE"})
	if !promoted.Answered() {
		return fmt.Errorf("promoting %s: %w", address, promoted.Problem)
	}
	if !before.StillIs(candidate, promoted) {
		return fmt.Errorf("%s has restarted since it was chosen", address)
	}
	var after failover.Survey
	_, err := h.update(ctx, func(r *state.Record) (err error) {
		if still != nil {
			if err := still(*r); err != nil {
				return err
			}
		}
		after, err = before.StorePrimary(r, candidate, promoted, state.Event{Time: time.Now().UTC(), Kind: kind, Shard: h.shard, Reason: reason})
		return err
	})
	if err != nil {
		return err
	}
	h.Survey, h.changed = after, append(h.changed, address)
	h.pool.count(func(c *Counters) { c.NewPrimaries[kind]++ })
	h.logger.Warn("the shard has a new primary", "kind", string(kind), "from", before.Address, "to", address, "reason", reason)
	return nil
}

// point has every replica that is misdirected follow the primary. That also fences a former
// primary: it refuses writes from then on, and its clients must connect and check again.
func (h *helm) point(ctx context.Context) error {
	_, misdirected := h.Reconcile()
	host, port, _ := net.SplitHostPort(h.Address)
	follow := []string{"REPLICAOF", host, port}
	h.orderReplicas(ctx, misdirected, func(server *resp.Client, report failover.Report) error {
		if h.pool.offerLogin(ctx, server, h.Address); report.Follows == "" {
			return demote(server, follow)
		}
		return give(server, follow)
	})
	for _, i := range misdirected {
		if address := h.Replicas[i].Address; h.Reports[i].Answered() {
			h.changed = append(h.changed, address)
			h.logger.Info("a replica follows the primary", "replica", address, "primary", h.Address)
		}
	}
	return h.problems
}

// release has the servers that run from a config file note their new roles in it.
func (h *helm) release(ctx context.Context) {
	_ = eachShard(h.changed, func(address string) error {
		return h.ask(ctx, address, h.timeout, []string{"CONFIG", "REWRITE"}).Problem
	})
	h.close()
}
