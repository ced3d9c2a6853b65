package proxy

import (
	"slices"

	"keyway/hotkey"
	"keyway/internal/redis/command"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/combine"
	"keyway/proxy/internal/hot"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/pubsub"
	"keyway/proxy/internal/stampede"
)

// maxLabelBytes bounds a client's name in samples.
const maxLabelBytes = 64

// SetHotKeyMode switches a pool's mode, as in [hotkey.Settings]. Like [Server.Stats], it waits for the loops.
func (s *Server) SetHotKeyMode(pool string, mode hotkey.Mode, isDefault bool) error {
	shared, err := s.frontend(pool)
	if err != nil {
		return err
	}
	return shared.heat.SetMode(mode, isDefault)
}

// SetPinnedKeys names the keys to relieve whether or not they are hot.
func (s *Server) SetPinnedKeys(pool string, keys []hotkey.ID) error {
	shared, err := s.frontend(pool)
	if err != nil {
		return err
	}
	return shared.heat.Pin(keys)
}

// HotKeys describes a pool's hot and big keys.
func (s *Server) HotKeys(pool string) (hotkey.Report, error) {
	shared, err := s.frontend(pool)
	if err != nil {
		return hotkey.Report{}, err
	}
	return shared.heat.Report(), nil
}

// PartitionLoad returns the requests a second for each of a pool's partitions, over
// the last half minute. It is nil unless the pool's requests are sampled.
func (s *Server) PartitionLoad(pool string) []float64 {
	if shared, err := s.frontend(pool); err == nil {
		return shared.heat.PartitionLoad()
	}
	return nil
}

// effects are what a write does to the proxy's own state.
type effects struct {
	written []*hot.Key
	// filled are the leased keys that it may set.
	filled []hotkey.ID
}

func (e *effects) reset() {
	clear(e.written)
	e.written, e.filled = e.written[:0], e.filled[:0]
}

// beginEffects takes over those of a command, before it is sent.
func (r *request) beginEffects(of *effects) {
	hot.BeginWrites(of.written)
	u := r.follow()
	u.written, u.filled = append(u.written, of.written...), append(u.filled, of.filled...)
	of.reset()
}

// countUnsentAsWrites is for keys that have turned hot since the tasks and the combined writes were accepted.
func (w *worker) countUnsentAsWrites() {
	for t, c := range w.tasks {
		c.head.beginEffects(&effects{written: w.hot.AppendWritten(nil, c.pool, t.Cmd)})
	}
	w.combiner.Watch(func(p *pool.Pool, cmd *call.Call) (ended func()) {
		written := w.hot.AppendWritten(nil, p, cmd)
		hot.BeginWrites(written)
		return func() { hot.EndWrites(written) }
	})
}

// hasSubscribers looks in every pool, since a route may lead a write to another.
func (w *worker) hasSubscribers(channel []byte) bool {
	return slices.ContainsFunc(w.frontends, func(f *frontend) bool { return f.audience.Count(pubsub.Channel, channel) > 0 })
}

// combineWrite keeps a command in order with the client's combined writes, and may make it one of them.
func combineWrite(c *client, cmd *call.Call) (result verdict, stopped bool) {
	w := c.worker
	// A batch takes the link that its writes need, which must be the one that the client's earlier commands are on.
	onItsLink := c.tracker == nil && c.sender.Confirms == (c.path == toConfirming)
	isHot := len(w.effects.written) > 0 && cmd.Spec.SingleKey() && onItsLink && w.hot.Combines(c.pool, cmd.Args[1], c.state.Database)
	if c.writer == nil && !isHot {
		return taken, false
	} else if c.writer == nil {
		c.writer = w.combiner.NewWriter(c)
	}
	switch c.writer.Admit(cmd, isHot, w.hot.Touches(c.pool, cmd), c.head == nil) {
	case combine.Waits:
		return c.wait(waitBarrier), true
	case combine.Alone:
		return taken, false
	}
	if l := c.LinkTo(c.pool.Owner(cmd.Args[1])); l.Congested() {
		return c.waitIn(l.Stalled()), true
	}
	c.writer.Add(cmd, c.accept(cmd))
	return taken, true
}

// routeWithEffects is route while some key is hot or protected against stampedes. It leaves
// the command's effects with the worker, for accept.
func routeWithEffects(c *client, cmd *call.Call) verdict {
	w := c.worker
	var leased *stampede.Read
	if protections := c.front.config.Protections; len(protections) > 0 {
		if c.watch == nil {
			leased = c.front.leases.NewRead(c, w.gates, cmd)
		}
		if !c.leasedReads.Admit(leased) {
			return c.wait(waitBarrier)
		}
		w.effects.filled = stampede.AppendFilled(w.effects.filled, c, cmd)
		cmd = stampede.Jitter(protections, cmd)
	}

	var reliefs []hot.Relief
	if !w.hot.Active() && (c.hot == nil || c.head == nil) {
		c.hot, c.writer = nil, nil
	} else {
		if c.hot == nil {
			c.hot = w.hot.NewReader(c)
		}
		var ok bool
		if reliefs, ok = c.hot.Plan(cmd, c.head == nil, c.readsExactly(), &w.effects.written); !ok {
			return c.wait(waitBarrier)
		}
		if result, stopped := combineWrite(c, cmd); stopped {
			return result
		}
	}

	receiver := func(r *request) link.Receiver {
		if leased == nil {
			return r
		}
		if c.leasedReads == nil {
			c.leasedReads = stampede.Reads{}
		}
		leased.Begin(c.leasedReads, r)
		return leased
	}
	switch {
	case len(reliefs) == 0 && leased == nil:
		return c.route(cmd)
	case len(reliefs) == 0:
		return c.forwardTo(c.pool.Owner(cmd.Args[1]), cmd, receiver)
	case cmd.Spec.Route == command.RouteFanOut && len(cmd.Args) > 2:
		return fanOutRelieved(c, cmd, reliefs)
	}
	c.hot.Read(reliefs[0], cmd, receiver(c.accept(cmd)), 0)
	return taken
}

// fanOutRelieved gives each relieved key of an MGET a part of its own.
func fanOutRelieved(c *client, cmd *call.Call, reliefs []hot.Relief) verdict {
	slices.SortFunc(reliefs, func(a, b hot.Relief) int { return a.Index() - b.Index() })
	f, from := c.worker.freeFanOuts.Get(), 1
	for _, by := range reliefs {
		f.plan(c, cmd.Args[from:by.Index()], 1, false)
		f.keys, from = append(f.keys, fanOutKey{}), by.Index()+1
	}
	f.plan(c, cmd.Args[from:], 1, false)
	if l := f.congestedLink(); l != nil {
		c.worker.freeFanOut(f)
		return c.waitIn(l.Stalled())
	}
	plain := len(f.parts)
	for _, by := range reliefs {
		size := call.EncodedSize(cmd.Args[by.Index():][:1])
		f.keys[by.Index()-1] = fanOutKey{int32(len(f.parts)), int32(size)}
		f.parts = append(f.parts, fanOutPart{shard: c.pool.Owner(cmd.Args[by.Index()]), keys: 1, end: size})
	}

	requests, start, single := f.begin(c, cmd, 1), 0, &c.worker.part
	for i := range f.parts { // A cached reply to the last part ends the fan-out.
		part := f.parts[i]
		if i < plain {
			part.link.SendEncoded(&c.sender, f, i, cmd.Spec, requests[start:part.end])
		} else {
			by := reliefs[i-plain]
			single.Reset(cmd.Spec, append(single.Args[:0], cmd.Args[0], cmd.Args[by.Index()]), requests[start:part.end])
			c.hot.Read(by, single, f, i)
		}
		start = part.end
	}
	clear(single.Args)
	single.Encoded = nil
	return taken
}

// sample notes the keys of a request that the sampler has picked.
func (r *request) sample(cmd *call.Call) {
	c := r.client
	if !cmd.Spec.HasKeys() || !cmd.Spec.Accepts(len(cmd.Args)) || c.isGuest() {
		c.front.hot.Skip()
		return
	}
	c.front.hot.Draw(&r.follow().samples, cmd, c.state.Database, c.describe())
}

// describe names the client for an operator, by its name and its host.
func (c *client) describe() string {
	if c.label == "" || c.labelledAs != c.name {
		if c.label, c.labelledAs = "local", c.name; c.peer.IsValid() {
			c.label = c.peer.WithZone("").String()
		}
		if c.name != "" {
			c.label = c.name[:min(len(c.name), maxLabelBytes)] + "@" + c.label
		}
	}
	return c.label
}

// objectFrequency serves redis-cli --hotkeys from the proxy's own counts, where the shards keep none.
func objectFrequency(c *client, cmd *call.Call) verdict {
	owner, id := c.pool.Owner(cmd.Args[2]), hotkey.ID{Name: hotkey.Name(cmd.Args[2]), Database: c.state.Database}
	heat := c.worker.frontends[owner.Pool.Index].heat
	return c.forwardTo(owner, cmd, func(r *request) link.Receiver {
		return link.ReceiverFunc(func(reply outcome.Reply) { r.complete(heat.Frequency(id, reply)) })
	})
}
