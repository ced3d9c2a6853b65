package claimant

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"keyway/internal/control/state"
	"keyway/internal/shard/fence"
)

var (
	errGuest = errors.New("this proxy has started while etcd is away")
	errOlder = errors.New("a proxy of an older release may be serving the pool")
)

// findObstacle says why the pool cannot make claims, or is nil.
func (c *Claimant) findObstacle(view state.View) error {
	served := c.pool.Served()
	for _, shard := range served.Shards {
		if denial := c.shards.sights[shard.Primary].denial; denial != nil {
			// If it were wrapped, a client would get the shard's words in place of these.
			return fmt.Errorf("shard %q cannot be fenced: %s", shard.Name, denial.Error())
		}
		if c.shards.unnamed[shard.Primary] {
			return fmt.Errorf("shard %q has refused to name this proxy's connections, so they cannot be fenced; restart the proxy", shard.Name)
		}
	}
	switch {
	case c.upgrade.older || view.Mixed():
		return errOlder
	case c.roster != nil && !c.enrolled:
		return errGuest
	case len(c.apart) > 0:
		return apartError(c.self.Name, c.apart[0])
	}
	for _, member := range view.Members { // Two that serve apart could not take turns at recovering a third.
		if len(member.Waived) > 0 && member.ID != c.proxyID() {
			return apartError(member.ID, member.Waived[0])
		}
	}
	if other := c.pool.SharedWith(); other != "" {
		return fmt.Errorf("pool %q serves the same keys", other)
	}
	if len(c.shards.outsiders) == 0 {
		return nil
	}
	known := c.knownProxies(view)
	for _, connection := range c.shards.outsiders {
		if id, _ := fence.ProxyOf(connection.Name); !known[id] {
			return fmt.Errorf("proxy %s uses the same shards, and has not joined this one through etcd", id)
		}
	}
	return nil
}

func apartError(a, b string) error {
	return fmt.Errorf("proxies %s and %s cannot connect to each other; each needs an admin address that the others can reach, which advertise sets",
		fence.ProxyOfClaimant(a), fence.ProxyOfClaimant(b))
}

// Status is what one proxy knows of a pool's transactions across shards.
type Status struct {
	// Obstacle says why it runs none, and Off that the pool's settings want none.
	Obstacle string `json:"obstacle,omitempty"`
	Off      bool   `json:"off,omitempty"`
	// Joining says what it waits for before it serves.
	Joining string `json:"joining,omitempty"`
	// Disconnected are the proxies that it should be connected to, and does not hear.
	Disconnected []Disconnected `json:"disconnected,omitempty"`
	// Dead are the proxies whose recovery is not complete.
	Dead       []string     `json:"dead,omitempty"`
	Unfinished []Unfinished `json:"unfinished,omitempty"`
	// Unsettled are the shards that may hold a part of a dead proxy's transaction, and are not served until they have been read.
	Unsettled []string `json:"unsettled,omitempty"`
	// Problems say why a shard could not be read.
	Problems []string `json:"problems,omitempty"`
}

// Disconnected is a peer, and why the last attempt to connect to it has failed.
type Disconnected struct {
	Proxy   string `json:"proxy"`
	Admin   string `json:"admin,omitempty"`
	Problem string `json:"problem,omitempty"`
}

// Unfinished is a transaction that a proxy has begun, and the shards that it waits for.
type Unfinished struct {
	Proxy   string   `json:"proxy"`
	Waiting []string `json:"waiting"`
}

// Beyond leaves out what another proxy's status says too.
func (s Status) Beyond(other Status) (rest Status) {
	if s.Obstacle != other.Obstacle {
		rest.Obstacle, rest.Off = s.Obstacle, s.Off
	}
	if s.Joining != other.Joining {
		rest.Joining = s.Joining
	}
	rest.Dead, rest.Unsettled, rest.Problems = beyond(s.Dead, other.Dead), beyond(s.Unsettled, other.Unsettled), beyond(s.Problems, other.Problems)
	rest.Disconnected, rest.Unfinished = beyond(s.Disconnected, other.Disconnected), beyond(s.Unfinished, other.Unfinished)
	return rest
}

func beyond[T any](list, known []T) (rest []T) {
	for _, each := range list {
		if !slices.ContainsFunc(known, func(other T) bool { return reflect.DeepEqual(each, other) }) {
			rest = append(rest, each)
		}
	}
	return rest
}

// AwaitJoined returns once the proxy serves the pool.
func (c *Claimant) AwaitJoined(ctx context.Context) error {
	return c.await(ctx, func() bool { return c.term != nil && c.joined })
}

// Status waits for the proxy's loops.
func (c *Claimant) Status() (s Status) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.term == nil {
		return Status{Joining: "the proxy's start"}
	}
	s.Obstacle, s.Joining, s.Unsettled = textOf(c.membership.Obstacle()), c.joining(), c.progress.recovery.Unsettled
	s.Off = !c.pool.Served().CrossShardWrites
	peers, _ := c.membership.Peers().Peers()
	for _, name := range slices.Sorted(maps.Keys(c.contacts)) {
		if known, peer := c.contacts[name], peers[name]; !peer.Connected || peer.Silence > 0 {
			s.Disconnected = append(s.Disconnected, Disconnected{fence.ProxyOfClaimant(name), known.Admin, textOf(known.problem)})
		}
	}
	s.Dead = proxiesOf(c.dead)
	for _, each := range slices.Concat(c.membership.Unfinished(), c.progress.recovery.Unfinished) {
		s.Unfinished = append(s.Unfinished, Unfinished{fence.ProxyOfClaimant(each.Proxy), each.Waiting})
	}
	for _, fault := range c.progress.recovery.Faults {
		s.Problems = append(s.Problems, fault.Error())
	}
	return s
}

func (c *Claimant) joining() string {
	switch {
	case c.joined:
		return ""
	case len(c.plan.awaited) > 0:
		return "proxy " + strings.Join(proxiesOf(c.plan.awaited), ", ")
	case !c.ready:
		return "its state to be stored"
	}
	return "the recovery of unfinished transactions"
}

func proxiesOf(claimants []string) (ids []string) {
	for _, name := range claimants {
		ids = append(ids, fence.ProxyOfClaimant(name))
	}
	return union(ids, nil)
}
