// Package hot relieves the shards of hot keys. Package hotkey has the counting and the policy.
//
// Each loop samples its requests, and the [Manager] judges the samples four times a second. The
// reads of a key that it relieves go to copies on every shard, or are answered from the loop's
// memory. A generation of those holds only while no write has passed the key's gate, while this
// proxy has the share that keeps the others from writing it, and while the shard has reported no
// change. A client's [Reader] keeps its commands in order for each key.
package hot

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"keyway/hotkey"
	"keyway/internal/eventloop"
	"keyway/internal/redis/command"
	"keyway/proxy/internal/freelist"
	"keyway/proxy/internal/pool"
)

// interval is how often the samples are judged.
const interval = 250 * time.Millisecond

// Manager decides which keys of a process's pools are relieved.
type Manager struct {
	loops  []*Loop
	access []access // by command ID
	// tracking is the command that makes a link hear of changes.
	tracking []string

	// mutex lets one update run at a time.
	mutex    sync.Mutex
	updated  time.Time
	relieved []*Key
}

// NewManager returns one without loops.
func NewManager() *Manager {
	m := &Manager{access: make([]access, command.Count()), tracking: []string{"CLIENT", "TRACKING", "ON"}, updated: time.Now()}
	for id := range m.access {
		m.access[id] = accessOf(command.ByID(command.ID(id)))
	}
	return m
}

// Run judges the samples until ctx ends.
func (m *Manager) Run(ctx context.Context) {
	for ticks := time.Tick(interval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			m.Update()
		}
	}
}

// Update judges the samples now, and waits for the loops.
func (m *Manager) Update() {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	now := time.Now()
	var heats []*Heat
	samples := map[*Heat][][]hotkey.Sample{} // by loop
	for _, l := range m.loops {
		l.Do(func() {
			l.countReads()
			for _, p := range l.sides {
				if samples[p.heat] = append(samples[p.heat], p.sampler.Take(now.Sub(m.updated))); l == m.loops[0] {
					p.killLostConnections()
				}
				if len(samples[p.heat]) == len(m.loops) && !p.Removed.Load() { // A reload may be adding one.
					heats = append(heats, p.heat)
				}
			}
		})
	}
	m.updated = now
	var relieved []*Key
	for _, h := range heats {
		h.mutex.Lock()
		h.detect(now, samples[h])
		relieved = append(relieved, h.treat(now, samples[h])...)
		h.mutex.Unlock()
	}
	m.relieve(relieved)
}

// Loop is one event loop's side of the hot keys.
type Loop struct {
	*pool.Loop
	manager *Manager
	sides   []*Pool // by pool index
	set     *keySet // nil unless some key is relieved
	links   pool.PerShard[shardLinks]
	// onFreshKeys must have the tasks under way count as writes of their hot keys.
	onFreshKeys func()

	// copyReaders holds every reader that may be waiting for a copy.
	copyReaders   []*Reader
	copyTimer     *eventloop.Timer
	freeCopyReads freelist.List[copyRead]

	// Scratch space, valid while one command is dispatched.
	touches   []touch
	reliefs   []Relief
	rewritten []byte // a request for a copy
}

// shardLinks are a loop's links to one shard for hot keys.
type shardLinks struct {
	copies    [2]copyLink       // by protocol
	listeners map[int]*listener // by database
	killing   bool
}

// NewLoop adds a loop, before any runs. The first makes the copies. onFreshKeys is called on the loop when
// keys have turned hot, and must begin the writes, by [Loop.AppendWritten], of every task under way.
func (m *Manager) NewLoop(loop *pool.Loop, onFreshKeys func()) *Loop {
	l := &Loop{Loop: loop, manager: m, links: pool.PerShard[shardLinks]{}, onFreshKeys: onFreshKeys}
	l.copyTimer, m.loops = loop.NewTimer(l.checkCopyReaders), append(m.loops, l)
	return l
}

// Active reports whether any key is relieved.
func (l *Loop) Active() bool { return l.set != nil }

// Pool is one loop's side of a pool's hot keys.
type Pool struct {
	*pool.Pool
	loop        *Loop
	heat        *Heat
	sampler     hotkey.Sampler
	bigBytes    int
	cachedBytes int
}

// Add gives the loop its side of the next pool.
func (l *Loop) Add(p *pool.Pool, heat *Heat) *Pool {
	side := &Pool{Pool: p, loop: l, heat: heat, sampler: hotkey.NewSampler(rand.NewPCG(rand.Uint64(), 0)), bigBytes: heat.settings.BigBytes}
	l.sides = append(l.sides, side)
	return side
}
