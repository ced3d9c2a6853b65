package test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"keyway/internal/control/admin"
	"keyway/internal/control/planning"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

// jobStart asks a proxy for a job, in view of the pool's status.
type jobStart func(*rand.Rand, admin.Client, admin.PoolStatus) (admin.Started, error)

func (s *soak) jobs() []series {
	add, remove := s.job("shard add", s.addShard), s.job("shard remove", s.removeShard)
	rebalance, switchover := s.job("rebalance", s.rebalance), s.job("switchover", s.switchOver)
	return []series{{[]event{add, rebalance, remove, switchover}, time.Second}}
}

// job is an event that is tried until it succeeds, since a fault may have it refused or undone.
func (s *soak) job(name string, start jobStart) event {
	return event{name, func(random *rand.Rand) error {
		return s.persist("it succeeds", func() error {
			pool, err := s.awaitIdle()
			if err != nil {
				return err
			}
			proxy := pick(random, s.proxies...).admin()
			job, err := start(random, proxy, pool)
			if err == nil && job.Job != 0 {
				s.tally.note(name, "begins")
				if err = s.follow(proxy, job); err != nil {
					s.tally.count(setbackCounts, name+" failed", 1)
				}
				s.tally.note(name, "ends:", fmt.Sprint(err))
			}
			return err
		})
	}}
}

func (s *soak) awaitIdle() (admin.PoolStatus, error) {
	return s.awaitStatus("the pool is idle", func(pool admin.PoolStatus) error {
		if pool.Job != nil {
			return fmt.Errorf("its job is %+v", *pool.Job)
		}
		return nil
	})
}

func (s *soak) follow(proxy admin.Client, job admin.Started) error {
	var status admin.JobStatus
	err := s.persist("the job ends", func() (err error) {
		if status, err = proxy.Job(s.ctx, job); err == nil && status.Outcome == nil {
			err = fmt.Errorf("it is %+v", status.Running)
		}
		return err
	})
	if err == nil && status.Outcome.Problem != "" {
		err = errors.New(status.Outcome.Problem)
	}
	return err
}

func (s *soak) move(proxy admin.Client, request admin.MoveRequest) (admin.Started, error) {
	reply, err := admin.MoveRoute.Call(s.ctx, proxy, request)
	return reply.Started, err
}

func (s *soak) addShard(random *rand.Rand, proxy admin.Client, pool admin.PoolStatus) (admin.Started, error) {
	if len(pool.Shards) > restingShards { // An earlier attempt has succeeded, and its answer was lost.
		return admin.Started{}, nil
	}
	spare := s.shards[slices.IndexFunc(s.shards, func(shard *soakShard) bool { return shard.in(pool) == nil })]
	if err := s.wipe(spare); err != nil {
		return admin.Started{}, err
	}
	addresses := spare.addresses()
	return s.move(proxy, admin.MoveRequest{Change: planning.Change{Add: &planning.AddShard{Name: spare.name, Address: addresses[0], Replicas: addresses[1:], Weight: 1 + random.IntN(2)}}})
}

// wipe makes a removed shard's servers as good as new.
func (s *soak) wipe(shard *soakShard) error {
	shard.struck.Lock()
	defer shard.struck.Unlock()
	ctx, cancel := context.WithTimeout(s.ctx, testkit.Patience)
	defer cancel()
	for _, address := range shard.addresses() {
		conn, err := resp.Dial(ctx, "tcp", address)
		if err != nil {
			return err
		}
		_, detachErr := conn.Do("REPLICAOF", "NO", "ONE")
		_, flushErr := conn.Do("FLUSHALL")
		if err := errors.Join(detachErr, flushErr, conn.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (s *soak) removeShard(random *rand.Rand, proxy admin.Client, pool admin.PoolStatus) (admin.Started, error) {
	if len(pool.Shards) == restingShards {
		return admin.Started{}, nil
	}
	return s.move(proxy, admin.MoveRequest{Change: planning.Change{Remove: &planning.RemoveShard{Name: pick(random, pool.Shards...).Name}}})
}

func (s *soak) rebalance(random *rand.Rand, proxy admin.Client, _ admin.PoolStatus) (admin.Started, error) {
	return s.move(proxy, admin.MoveRequest{Change: planning.Change{Rebalance: &planning.Rebalance{By: pick(random, planning.ByLoad, planning.ByMemory)}}})
}

func (s *soak) switchOver(random *rand.Rand, proxy admin.Client, pool admin.PoolStatus) (admin.Started, error) {
	return admin.SwitchoverRoute.Call(s.ctx, proxy, admin.ServerRequest{Shard: pick(random, pool.Shards...).Name})
}

// awaitRest returns once nothing is left of any event.
func (s *soak) awaitRest() error {
	_, err := s.awaitStatus("the pool is at rest", func(pool admin.PoolStatus) (err error) {
		if pool.Job != nil || len(pool.Strays) > 0 {
			return fmt.Errorf("its job is %+v, and it has strays on %q", pool.Job, pool.Strays)
		}
		for _, shard := range pool.Shards {
			err = errors.Join(err, refuseUnlessWhole(shard))
		}
		return err
	})
	return err
}
