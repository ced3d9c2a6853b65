package proxy

import (
	"context"

	"keyway/proxy/internal/claim"
	"keyway/proxy/internal/commit"
	"keyway/proxy/internal/gate"
	"keyway/proxy/internal/link"
)

// What [Membership.Recover] takes and returns.
type (
	Dead       = commit.Dead
	Recovery   = commit.Recovery
	Unfinished = commit.Unfinished
)

// Membership is a proxy's part in one pool's claims. Its methods wait for the loops.
//
// A pool with [Pool.Joins] starts as if closed. Whoever knows the pool's proxies then introduces
// them, recovers what dead ones have left, and opens it.
type Membership struct{ pool *frontendShared }

// Membership returns that of a pool.
func (s *Server) Membership(pool string) (Membership, error) {
	shared, err := s.frontend(pool)
	return Membership{shared}, err
}

// Close keeps every command on keys waiting, fails those under way, and forgets all claims and peers. It is for a
// proxy that the others have shut out, and must return before its links may pass the new fence. The proxy goes on
// under a new name, and what it has begun under the old one is a dead proxy's.
func (m Membership) Close(name string) {
	m.pool.onEveryLoop(func(f *frontend) {
		f.gate.Close()
		for _, s := range f.pool.Shards {
			s.FailWaiting(gate.ErrRevoked)
		}
	})
	m.pool.claims.Step(func(n *claim.Node) { n.Restart(name) })
}

// Open lets commands go on. obstacle says why the pool cannot make claims, or is nil. It may be called again to change that.
func (m Membership) Open(obstacle error) {
	m.pool.claims.SetObstacle(obstacle)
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
