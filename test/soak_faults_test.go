package test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"keyway/internal/control/admin"
	"keyway/internal/redis/resp"
	"keyway/internal/testkit"
)

const (
	// The limit on descriptors is lowered to between these. A proxy under load has about half of the upper one.
	fewestDescriptors, mostDescriptors = 16, 160
	// longestFault outlasts down_after and the timeout.
	longestFault = 1500 * time.Millisecond
)

// victim is a server about to suffer a fault.
type victim struct {
	*testkit.Redis
	shard   *soakShard
	primary bool
}

func (s *soak) serverFaults() []series {
	return []series{
		{[]event{s.strike("kill -9 of a primary", true, s.kill), s.strike("kill -9 of a replica", false, s.kill)}, 6 * time.Second},
		{[]event{s.strike("SIGSTOP of a primary", true, s.freeze), s.strike("SIGSTOP of a replica", false, s.freeze)}, 6 * time.Second},
	}
}

// strike is an event in a whole shard. One that is joining or leaving the pool may be struck on the way.
func (s *soak) strike(name string, primary bool, cause func(*rand.Rand, victim) error) event {
	return event{name, func(random *rand.Rand) error {
		for inPool := false; !inPool && s.ctx.Err() == nil; time.Sleep(time.Millisecond) {
			shard := pick(random, s.shards...)
			if !shard.struck.TryLock() {
				continue
			}
			var v victim
			var err error
			if v, inPool, err = s.choose(random, shard, primary); v.Redis != nil {
				s.tally.note(name, v.Addr, "of shard", shard.name)
				err = cause(random, v)
				s.tally.note(v.Addr, "is back")
			}
			if shard.struck.Unlock(); err != nil {
				return err
			}
		}
		return nil
	}}
}

// choose finds no victim in a shard that has nothing to do with the pool.
func (s *soak) choose(random *rand.Rand, shard *soakShard, primary bool) (v victim, inPool bool, err error) {
	pool, err := s.awaitStatus("shard "+shard.name+" is whole", func(pool admin.PoolStatus) error {
		if status := shard.in(pool); status != nil {
			return refuseUnlessWhole(*status)
		}
		return nil
	})
	status := shard.in(pool)
	if err != nil || status == nil && pool.Job == nil {
		return v, false, err
	}
	if status == nil {
		return victim{pick(random, shard.servers...), shard, false}, false, nil
	}
	address := status.Address
	if !primary {
		address = pick(random, status.Replicas...).Address
	}
	return victim{shard.servers[slices.Index(shard.addresses(), address)], shard, primary}, true, nil
}

// kill restarts a store at any time, and Redis only once it is not the primary: its replicas would copy it.
func (s *soak) kill(random *rand.Rand, v victim) (err error) {
	v.Kill()
	s.linger(random, 0, pick(random, time.Millisecond, longestFault))
	if v.shard.stock {
		s.linger(random, 100*time.Millisecond, 200*time.Millisecond)
		err = s.awaitSuccessor(v)
	}
	s.haveDone(func() { v.Restart(s.t) })
	return err
}

func (s *soak) freeze(random *rand.Rand, v victim) error {
	v.Signal(syscall.SIGSTOP)
	defer v.Signal(syscall.SIGCONT)
	s.linger(random, 0, longestFault)
	if v.primary && random.IntN(4) > 0 {
		return s.awaitSuccessor(v)
	}
	return nil
}

func (s *soak) awaitSuccessor(v victim) error {
	_, err := s.awaitStatus(v.Addr+" is replaced", func(pool admin.PoolStatus) error {
		if status := v.shard.in(pool); status != nil && status.Address == v.Addr {
			return fmt.Errorf("the shard is %+v", *status)
		}
		return nil
	})
	return err
}

func (s *soak) proxyFaults() []series {
	prlimit := testkit.Program(s.t, "prlimit")
	return []series{
		{[]event{{"reload", s.reload}}, 3 * time.Second},
		{[]event{
			{"no descriptors", func(random *rand.Rand) error { return s.exhaustDescriptors(random, prlimit) }},
			{"SIGSTOP of a proxy", s.freezeProxy},
		}, 12 * time.Second},
	}
}

// reload may be refused while the proxy cannot open the file.
func (s *soak) reload(random *rand.Rand) error {
	k := pick(random, s.proxies...)
	settings := fmt.Sprintf("timeout: %dms, max_clients: %d", 700+random.IntN(600), 1000+random.IntN(1000))
	s.haveDone(func() { s.configure(k, settings, pick(random, "split", "cache")) })
	return s.persist("the config is taken", func() error {
		_, err := admin.ReloadRoute.Call(s.ctx, k.admin(), struct{}{})
		return err
	})
}

func (s *soak) freezeProxy(random *rand.Rand) error {
	k := pick(random, s.proxies...)
	s.tally.note("SIGSTOP of proxy", k.address)
	defer s.tally.note("proxy", k.address, "is back")
	k.Signal(syscall.SIGSTOP)
	defer k.Signal(syscall.SIGCONT)
	s.linger(random, 0, 2*longestFault) // Its lease in etcd lasts 2 s.
	return nil
}

// exhaustDescriptors has more clients connect than a proxy can take. Each must be served afterwards.
func (s *soak) exhaustDescriptors(random *rand.Rand, prlimit string) (err error) {
	c := s.guest(random)
	defer c.close()
	c.resp3 = false // HELLO would wait for its reply.
	var usual syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &usual); err != nil {
		return err
	}
	limit := func(descriptors uint64) error {
		s.tally.note("proxy", c.proxy.address, "may have", fmt.Sprint(descriptors), "descriptors")
		if output, err := exec.Command(prlimit, fmt.Sprint("--pid=", c.proxy.Cmd.Process.Pid), fmt.Sprintf("--nofile=%d:", descriptors)).CombinedOutput(); err != nil {
			return fmt.Errorf("prlimit: %w: %s", err, output)
		}
		return nil
	}

	err = limit(fewestDescriptors + random.Uint64N(mostDescriptors-fewestDescriptors))
	markers := map[*resp.Client]step{}
	for err == nil && len(markers) < mostDescriptors {
		var conn *resp.Client
		if conn, err = c.connect(); err == nil {
			markers[conn] = c.marker()
			err = c.send(conn, markers[conn])
		}
	}
	s.linger(random, longestFault/3, longestFault)
	err = errors.Join(err, limit(usual.Cur))
	for conn, marker := range markers {
		if err == nil {
			err = c.receive(conn, marker)
		}
	}
	return err
}
