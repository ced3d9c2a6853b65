package proxy

import (
	"context"

	"keyway/proxy/internal/claim"
	"keyway/proxy/internal/commit"
	"keyway/proxy/internal/gate"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/peers"
	"keyway/proxy/internal/pool"
)

type (
	// Dead is what [Membership.Recover] is told of the proxies that have gone.
	Dead = commit.Dead
	// Recovery is what an attempt at it has achieved.
	Recovery = commit.Recovery
	// Unfinished is a transaction that waits for some shards.
	Unfinished = commit.Unfinished
	// Mesh is a proxy's connections to the pool's others.
	Mesh = peers.Mesh
	// Peer is one of those others.
	Peer = peers.Peer
)

// PeerProtocol is the version of what a [Mesh] sends.
const PeerProtocol = peers.Version

// ShareLease is how long a proxy may go on serving copies of hot keys after it has been fenced.
const ShareLease = gate.ShareLease

// Membership is a proxy's part in one pool's claims. Its methods wait for the loops.
//
// A pool with a [Pool.Claimant] starts as if closed. Whoever knows the pool's proxies then introduces
// them, recovers what dead ones have left, and opens it.
type Membership struct{ pool *frontendShared }

// Membership returns that of a pool.
func (s *Server) Membership(pool string) (Membership, error) {
	shared, err := s.frontend(pool)
	return Membership{shared}, err
}

// Peers are the connections to the pool's other proxies.
func (m Membership) Peers() *Mesh { return m.pool.peers }

// HasShares reports whether another proxy may be serving copies of hot keys.
func (m Membership) HasShares(name string) (has bool) {
	m.pool.claims.Step(func(n *claim.Node) { has = n.HasShares(name) })
	return has
}

// Evicted is closed once a shard has turned the proxy's present name away.
func (m Membership) Evicted() <-chan struct{} { return m.pool.Claimant.Load().Evicted }

// Close keeps every command on keys waiting, fails those under way, and forgets all claims and peers. It is for a
// proxy that the others have shut out. The proxy goes on under a new name, which its links take only once nothing
// is left that could use them unchecked. What it has begun under the old one is a dead proxy's.
func (m Membership) Close(name string) {
	m.pool.peers.RemoveAll()
	m.pool.onEveryLoop(func(f *frontend) {
		f.gate.Close()
		f.worker.combiner.Fail(f.pool, gate.ErrRevoked)
		for _, s := range f.pool.Shards {
			s.FailWaiting(gate.ErrRevoked)
		}
	})
	m.pool.claims.Step(func(n *claim.Node) { n.Restart(name) })
	m.pool.Claimant.Store(pool.NewClaimant(name))
}

// Open lets commands go on. obstacle says why the pool cannot make claims, or is nil. It may be called again to change that.
func (m Membership) Open(obstacle error) {
	m.pool.claims.SetObstacle(obstacle)
	m.pool.claims.EndShares() // One from before the peers were known has not had their agreement.
	m.pool.onEveryLoop(func(f *frontend) { f.gate.Open() })
}

// Obstacle says why the pool cannot run transactions across shards, or is nil.
func (m Membership) Obstacle() error {
	if !m.pool.Settings().CrossShardWrites {
		return errCrossShardWritesOff
	}
	return m.pool.claims.Obstacle()
}

// Recover does without the agreement of proxies that have been shut out of the shards, finishes their
// transactions as far as the shards allow, and frees their keys but for those still in doubt.
func (m Membership) Recover(ctx context.Context, dead Dead) (Recovery, error) {
	type result struct {
		Recovery
		err error
	}
	done, first := make(chan result, 1), m.pool.sides[0]
	if !first.worker.loop.Post(func() { first.coordinator.Recover(dead, func(r Recovery, err error) { done <- result{r, err} }) }) {
		return Recovery{}, link.ErrStopping
	}
	select {
	case r := <-done:
		return r.Recovery, r.err
	case <-ctx.Done():
		return Recovery{}, ctx.Err()
	}
}

// Unfinished lists this proxy's own transactions that wait for a shard.
func (m Membership) Unfinished() (list []Unfinished) {
	m.pool.onEveryLoop(func(f *frontend) { list = append(list, f.coordinator.Unfinished()...) })
	return list
}

// Idle reports whether no transaction is under way, but those that wait for a shard that has failed.
func (m Membership) Idle() bool {
	idle := true
	m.pool.onEveryLoop(func(f *frontend) { idle = idle && f.coordinator.Idle() })
	return idle
}
