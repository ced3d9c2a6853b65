package claim_test

import (
	"slices"
	"strconv"

	"keyway/proxy/internal/ledger"
)

type shard struct {
	away    int // the reasons for which it is
	records map[string]ledger.Record
	conns   []*conn
	fenced  []*proxy
}

func shardName(index int) string { return strconv.Itoa(index) }

func shardNames(keys keySet) (names []string) {
	for s := range keys.shards() {
		names = append(names, shardName(s))
	}
	return names
}

func shardIndex(name string) int { return int(name[0] - '0') }

func (s *shard) store(record ledger.Record) {
	if s.records == nil {
		s.records = map[string]ledger.Record{}
	}
	s.records[record.Slot] = record
}

// kill ends some connections, so that nothing more arrives on them.
func (s *shard) kill(matches func(*conn) bool) {
	s.conns = slices.DeleteFunc(s.conns, func(c *conn) bool {
		if c.killed = matches(c); c.killed {
			c.giveUp()
		}
		return c.killed
	})
}

func (s *shard) goAway() {
	s.away++
	s.kill(func(*conn) bool { return true })
}

// conn carries requests in order. Those that its proxy has given up on may arrive all the same, until it is killed.
type conn struct {
	proxy         *proxy
	recovers      bool
	queue         []*request
	lost, killed  bool
	stalledBefore int
}

type request struct {
	run                  func(*shard)
	writes, done, failed bool
}

func (c *conn) giveUp() {
	c.lost = true
	for _, r := range c.queue {
		r.done, r.failed = true, true
	}
}

// links are a loop's connections, or those of an attempt at recovery.
type links struct {
	*proxy
	recovers bool
	conns    [shardCount]*conn
}

func (l *links) send(index int, writes bool, run func(*shard)) *request {
	w, s := l.world, &l.world.shards[index]
	if s.away > 0 || slices.Contains(s.fenced, l.proxy) {
		return &request{done: true, failed: true}
	}
	c := l.conns[index]
	if c == nil || c.lost {
		c = &conn{proxy: l.proxy, recovers: l.recovers}
		l.conns[index], s.conns = c, append(s.conns, c)
	}
	r := &request{run: run, writes: writes}
	if c.queue = append(c.queue, r); len(c.queue) > 1 {
		return r
	}
	if w.IntN(8) == 0 {
		c.stalledBefore = w.now + w.IntN(80)
	}
	w.spawn(nil, func(p *process) {
		for len(c.queue) > 0 {
			p.until(func() bool { return w.hasCome(c.stalledBefore) })
			head := c.queue[0]
			if c.queue, head.done = c.queue[1:], true; !c.killed && (head.writes || !head.failed) { // Nobody sees what a lost read finds.
				head.run(s)
			}
		}
	})
	if l.recovers && w.IntN(w.recoveryLossEvery[writes]) == 0 { // They are too rare to be hit by chance.
		w.lose(c)
	}
	return r
}

// round sends each of some shards a request, and returns those that have not answered.
func (l *links) round(p *process, shards []string, writes bool, run func(index int, s *shard)) (failed []string) {
	requests := make([]*request, len(shards))
	for i, name := range shards {
		requests[i] = l.send(shardIndex(name), writes, func(s *shard) { run(shardIndex(name), s) })
	}
	p.until(func() bool { return !slices.ContainsFunc(requests, isPending) })
	for i, r := range requests {
		if r.failed {
			failed = append(failed, shards[i])
		}
	}
	return failed
}

func isPending(r *request) bool { return !r.done }

func (w *world) giveUpConnection() {
	var busy []*conn
	for i := range w.shards {
		busy = append(busy, slices.DeleteFunc(slices.Clone(w.shards[i].conns), func(c *conn) bool { return len(c.queue) == 0 })...)
	}
	if len(busy) > 0 {
		w.lose(pick(w, busy))
	}
}

func (w *world) lose(c *conn) {
	if w.now < chaosSteps {
		c.giveUp()
		c.stalledBefore = w.now + w.IntN(1+w.IntN(400))
	}
}

func (p *proxy) killLostWrites(shards []string) {
	for _, name := range shards {
		p.world.shards[shardIndex(name)].kill(func(c *conn) bool { return c.lost && c.proxy == p })
	}
}

// evict takes a proxy for dead, and fences each shard as soon as that is there.
func (w *world) evict(dead *proxy) {
	dead.evicted = true
	untried := shardCount
	for index := range w.shards {
		s := &w.shards[index]
		w.spawn(nil, func(p *process) {
			fence := func() {
				if dead.shutOutOf[index] = true; w.without != noFence {
					s.fenced = append(s.fenced, dead)
					s.kill(func(c *conn) bool { return c.proxy == dead })
				}
			}
			if s.away == 0 && w.IntN(8) > 0 {
				fence()
			}
			if untried--; untried == 0 {
				w.dead = append(w.dead, dead)
			}
			if due := w.now + w.IntN(300); !dead.shutOutOf[index] {
				p.until(func() bool { return s.away == 0 && w.hasCome(due) })
				fence()
			}
		}).awaited = true
	}
}
