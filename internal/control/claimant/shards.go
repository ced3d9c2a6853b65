package claimant

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"keyway/conf"
	"keyway/internal/base/parallel"
	"keyway/internal/control/conns"
	"keyway/internal/control/state"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
)

const (
	// One shard is looked at in every lookInterval, for other proxies and for this claimant's eviction.
	lookInterval    = time.Second
	maxShardsAtOnce = 256
)

var errUnnamed = errors.New("it does not let connections have names")

// sight is what a visit to a shard's primary has shown.
type sight struct {
	// failure says why nothing is known, and denial why the server can have no part in transactions.
	failure, denial error
	// connections are the proxies'.
	connections []resp.ListedClient
	// evicts means that it shuts this claimant out, and forgets that it may once have.
	evicts, forgets bool
	hasRecords      bool
}

func (s sight) shows(matches func(clientName string) bool) bool {
	return slices.ContainsFunc(s.connections, func(c resp.ListedClient) bool { return matches(c.Name) })
}

// surroundings are what the shards have shown.
type surroundings struct {
	// sights are the latest of each server that has answered, without their connections.
	sights map[conf.Address]sight
	// unnamed are the servers that have ever denied CLIENT SETNAME. Links from that time may still be open.
	unnamed map[conf.Address]bool
	// outsiders are connections, on the shard seenOn, of proxies that were not known at the time.
	outsiders []resp.ListedClient
	seenOn    string
}

// errand is what a visit does beside looking.
type errand struct {
	fence        []string
	findsRecords bool
}

// visit goes to some shards side by side, and notes what they show.
func (c *Claimant) visit(ctx context.Context, t *term, shards []conf.Shard, e errand) []sight {
	ctx, cancel := context.WithTimeout(ctx, conns.ShortTimeout)
	defer cancel()
	sights := make([]sight, len(shards))
	parallel.Each(shards, maxShardsAtOnce, func(i int, shard conf.Shard) {
		c.mutex.Lock()
		last, seen := c.shards.sights[shard.Primary]
		c.mutex.Unlock()
		s := &sights[i]
		s.failure = c.pool.Use(ctx, shard.Primary, func(server *resp.Client) error {
			err := c.examine(server, t, e, !seen || last.denial != nil, s)
			if resp.IsDenial(err) || errors.Is(err, fence.ErrDenied) || errors.Is(err, errUnnamed) {
				s.denial, err = err, nil
			}
			return err
		})
		if s.evicts {
			t.evict()
		}
		if s.failure == nil {
			c.change(func() {
				if c.shards.sights[shard.Primary] = (sight{denial: s.denial}); errors.Is(s.denial, errUnnamed) {
					c.shards.unnamed[shard.Primary] = true
				}
			})
		}
	})
	return sights
}

func (c *Claimant) examine(server *resp.Client, t *term, e errand, checksRights bool, s *sight) error {
	if checksRights {
		if _, err := server.Do("CLIENT", "SETNAME", fence.ClientName(c.proxyID())); resp.IsDenial(err) {
			return fmt.Errorf("%w: %w", errUnnamed, err)
		} else if err != nil {
			return err
		}
	}
	marks, err := fence.InspectFor(server, t.self.Name)
	if err != nil {
		return err
	}
	if s.evicts, s.forgets = marks.Evicts(t.self.Name), marks.MayHaveForgotten(); s.evicts {
		return nil // The dead have no say in who else is.
	}
	if checksRights {
		if err := fence.CheckEvict(server); err != nil {
			return err
		}
	}
	if s.connections, err = c.shutOut(server, e.fence); err != nil {
		return err
	}
	if !s.shows(func(name string) bool { return name == fence.ClientName(c.proxyID()) }) {
		return errUnnamed
	}
	if e.findsRecords {
		s.hasRecords, err = fence.HasRecords(server, c.pool.Served().Database)
	}
	return err
}

// shutOut fences some claimants on a server, and returns the proxies' connections that are left.
func (c *Claimant) shutOut(server *resp.Client, names []string) ([]resp.ListedClient, error) {
	var proxies []string
	for _, name := range names {
		// A full server may take no fence. This folder's own claimants open no more connections anyway.
		if err := fence.Evict(server, name); err != nil && (!errors.Is(err, fence.ErrFull) || !c.isOwn(name)) {
			return nil, err
		}
		if id := fence.ProxyOfClaimant(name); id != c.proxyID() {
			proxies = append(proxies, fence.ClientName(id))
		}
	}
	connections, err := conns.List(server)
	if err != nil {
		return nil, err
	}
	// Those that only watch go too, since a host that has vanished leaves them behind. A live proxy opens them again.
	isDead := func(connection resp.ListedClient) bool {
		claimant, isLink := fence.ClaimantOf(connection.Name)
		return isLink && slices.Contains(names, claimant) || slices.Contains(proxies, connection.Name)
	}
	_, err = conns.Kill(server, connections, isDead)
	return slices.DeleteFunc(connections, func(connection resp.ListedClient) bool {
		_, isProxy := fence.ProxyOf(connection.Name)
		return !isProxy || isDead(connection)
	}), err
}

func (c *Claimant) isOwn(name string) bool {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return slices.Contains(c.folder.Own, name)
}

// isFencedOut reports whether some shard shuts this claimant out, or may once have.
func (c *Claimant) isFencedOut(ctx context.Context, t *term) bool {
	return slices.ContainsFunc(c.visit(ctx, t, c.pool.Served().Shards, errand{}), func(s sight) bool { return s.evicts || s.forgets })
}

// keepLooking visits one shard after another, but stays with one that shows an obstacle.
func (c *Claimant) keepLooking(t *term) {
	for turn := 0; t.pause(c.looks, lookInterval); turn++ {
		served := c.pool.Served()
		c.mutex.Lock()
		shards, suspects, seenOn := served.Shards, t.plan.fates[suspected], c.shards.seenOn
		if len(suspects) == 0 {
			shards = c.nextToVisit(served.Shards, turn)
		}
		c.mutex.Unlock()
		// Nothing may lengthen a hold, or write on a primary that is handing over.
		if view, _ := c.pool.State.View(); view.Job != nil && view.Job.Phase == state.Holding && len(suspects) == 0 {
			continue
		}
		sights := c.visit(t.ctx, t, shards, errand{})
		c.change(func() {
			c.noteAbsent(t, suspects, sights)
			// Those that have gone may have left transactions, so only a recovery lifts the obstacle.
			if !c.noteOutsiders(served, shards, sights) && seenOn != "" {
				c.progress.complete, c.progress.fenced = false, nil
			}
		})
		if len(suspects) > 0 {
			parallel.Sleep(t.ctx, lookInterval)
		}
	}
}

func (c *Claimant) nextToVisit(shards []conf.Shard, turn int) (next []conf.Shard) {
	for i, shard := range shards {
		if last, seen := c.shards.sights[shard.Primary]; i == turn%len(shards) || shard.Name == c.shards.seenOn || !seen || last.denial != nil {
			next = append(next, shard)
		}
	}
	return next
}

func (c *Claimant) noteAbsent(t *term, suspects []string, sights []sight) {
	answered := slices.ContainsFunc(sights, func(s sight) bool { return cmp.Or(s.failure, s.denial) == nil && !s.evicts })
	for _, name := range suspects {
		isItsOwn := func(clientName string) bool {
			id, _ := fence.ProxyOf(clientName)
			return id == fence.ProxyOfClaimant(name)
		}
		if known := t.contacts[name]; known != nil {
			known.absent = answered && !slices.ContainsFunc(sights, func(s sight) bool { return s.shows(isItsOwn) })
		}
	}
}

// noteOutsiders reports whether some shards show proxies that may use the pool's keys without hearing of its claims.
func (c *Claimant) noteOutsiders(served conf.Pool, shards []conf.Shard, sights []sight) bool {
	if c.upgrade.successors > 0 {
		return c.shards.seenOn != ""
	}
	view, _ := c.pool.State.View()
	known := c.knownProxies(view)
	for i, s := range sights {
		outsiders := slices.DeleteFunc(slices.Clone(s.connections), func(connection resp.ListedClient) bool {
			id, _ := fence.ProxyOf(connection.Name)
			_, isLink := fence.ClaimantOf(connection.Name)
			if served.HasOneDatabase() {
				return known[id] || !isLink || connection.Database != served.Database
			}
			// One of the fleet opens its links only once it has tried to join.
			return known[id] || !isLink && strings.HasPrefix(id, c.pool.Fleet)
		})
		if len(outsiders) > 0 {
			c.shards.outsiders, c.shards.seenOn = outsiders, shards[i].Name
			return true
		}
	}
	return false
}

// knownProxies has the ids of those that keep the rules of claims with this one, or have ended.
func (c *Claimant) knownProxies(view state.View) map[string]bool {
	known := map[string]bool{c.proxyID(): true}
	for _, member := range view.Members {
		known[member.ID] = true
	}
	for name := range c.contacts {
		known[fence.ProxyOfClaimant(name)] = true
	}
	for _, name := range slices.Concat(c.dead, c.gone) {
		known[fence.ProxyOfClaimant(name)] = true
	}
	if view.Outage != nil { // One that cannot connect has no way to ask for a waiver then, and serves without.
		peers, _ := c.membership.Peers().Peers()
		for name, each := range c.contacts {
			if id := fence.ProxyOfClaimant(name); !peers[name].Synced && !each.local && id != c.proxyID() {
				delete(known, id)
			}
		}
	}
	return known
}
