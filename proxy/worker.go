package proxy

import (
	"context"
	"slices"
	"time"

	"keyway/conf"
	"keyway/internal/base/budget"
	"keyway/internal/eventloop"
	"keyway/proxy/internal/blocking"
	"keyway/proxy/internal/call"
	"keyway/proxy/internal/combine"
	"keyway/proxy/internal/freelist"
	"keyway/proxy/internal/gate"
	"keyway/proxy/internal/hot"
	"keyway/proxy/internal/link"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

// worker is one event loop and all that it owns. Nothing here is locked: other
// goroutines reach it through the loop's Post.
type worker struct {
	server    *Server
	loop      *pool.Loop
	handlers  handlerTable
	frontends []*frontend // by pool index
	// messages pays for those that several of the loop's clients have yet to read.
	messages *budget.Account

	freeRequests     *request
	freeRequestCount int
	freeFanOuts      freelist.List[fanOut]
	freeFollowUps    freelist.List[followUp]

	// Scratch space, valid while one command is dispatched.
	call    call.Call
	part    call.Call // a fan-out's read of a hot key
	args    [][]byte
	encoded []byte // the canonical form of an irregular request
	split   []byte // a fan-out's requests
	merged  []byte // a fan-out's reply
	effects effects
	// scratchTimer lets go of large buffers, which a busy loop soon makes again.
	scratchTimer *eventloop.Timer

	// These say which stages of admission some pool needs. A route can lead any client to that pool.
	holds                           int
	hasCluster, choosesPaths, sheds bool

	// batching holds the clients with replies that wait for the rest of a batch.
	batching   []*client
	batchTimer *eventloop.Timer
	paces      bool

	tasks             map[*task.Task]*client
	waits             *blocking.Waits
	hot               *hot.Loop
	combiner          *combine.Loop
	gates             *gate.Loop
	draining, drained bool
	heartbeat         heartbeat
}

func newWorker(s *Server, driver eventloop.Driver) (*worker, error) {
	loop, err := pool.NewLoop(&s.process, driver)
	if err != nil {
		return nil, err
	}
	w := &worker{server: s, loop: loop, handlers: s.handlers, tasks: map[*task.Task]*client{}, waits: blocking.NewWaits(&s.lines)}
	w.messages = s.memory.OpenCommon()
	w.hot = s.hot.NewLoop(loop, w.countUnsentAsWrites)
	w.gates = gate.NewLoop(loop, w.hot)
	w.combiner = combine.NewLoop(loop, w.gates, w.hasSubscribers)
	w.batchTimer, w.scratchTimer = loop.NewTimer(w.flushBatches), loop.NewTimer(w.dropScratch)
	for _, shared := range s.allFrontends() {
		w.addFrontend(shared)
	}
	for _, f := range w.frontends {
		f.obey(f.policy)
	}
	return w, nil
}

func (w *worker) addFrontend(shared *frontendShared) {
	f := newFrontend(w, shared)
	w.frontends, shared.sides = append(w.frontends, f), append(shared.sides, f)
	w.choosesPaths = w.choosesPaths || f.config.WriteAck.Any() || f.config.ReadFrom != conf.ReadPrimary
	w.hasCluster = w.hasCluster || shared.IsCluster
}

// serve runs the loop until it stops, and then ends the tasks that still wait.
func (w *worker) serve() error {
	err := w.loop.Run()
	for _, f := range w.frontends {
		f.peers.Stop()
	}
	for t := range w.tasks {
		t.Stop()
	}
	for _, f := range w.frontends {
		f.coordinator.Stop()
	}
	return err
}

func (w *worker) start() {
	if w.server.process.Refresh != nil {
		w.startHeartbeat()
	}
}

// trimScratch lets go of what one huge command left behind.
func (w *worker) trimScratch() {
	if cap(w.args) > maxKeptScratchElements {
		w.args = nil
	}
	switch size := cap(w.encoded) + cap(w.split) + cap(w.merged); {
	case size > maxKeptScratchBytes:
		w.dropScratch()
	case size > restingScratchBytes && !w.scratchTimer.Armed():
		w.scratchTimer.Reset(largeScratchLife)
	}
}

func (w *worker) dropScratch() { w.encoded, w.split, w.merged = nil, nil, nil }

func (w *worker) closeListeners() {
	for _, f := range w.frontends {
		f.listener.Load().Close()
	}
}

// drain stops the loop once every client has its replies.
func (w *worker) drain() {
	w.draining = true
	w.loop.NewTimer(func() {
		w.server.logger.Warn("stopping although some clients still wait for replies", "waited", drainTimeout)
		w.loop.Stop()
	}).Reset(drainTimeout)
	for _, f := range w.frontends {
		f.drain()
	}
	w.stopIfDrained()
}

// stopIfDrained has the loops stop together, since one's transactions need the agreement of all.
func (w *worker) stopIfDrained() {
	if !w.draining || w.drained || slices.ContainsFunc(w.frontends, func(f *frontend) bool { return len(f.clients) > 0 }) {
		return
	}
	for _, f := range w.frontends {
		if f.coordinator.ClearSlots(); !f.coordinator.Idle() {
			return
		}
	}
	if s := w.server; !w.drained {
		if w.drained = true; s.drained.Add(1) == int64(len(s.workers)) {
			for _, each := range s.workers {
				each.loop.Stop()
			}
		}
	}
}

const (
	// A loop whose heartbeat is late by suspiciousPause may have been frozen.
	heartbeatInterval = 100 * time.Millisecond
	suspiciousPause   = 300 * time.Millisecond
	// maxCatchUpWait bounds how long its clients then wait for the stored state.
	maxCatchUpWait = time.Second
)

// heartbeat notices that the process has been frozen, as by SIGSTOP. Its links
// may have been killed meanwhile, so clients wait until it has caught up. That
// only spares them errors: what keeps their data safe is the fence.
type heartbeat struct {
	timer *eventloop.Timer
	dueBy time.Duration
	// waiting is set while the worker catches up.
	waiting link.Waiters
}

func (w *worker) startHeartbeat() {
	w.heartbeat.timer = w.loop.NewTimer(w.beat)
	w.heartbeat.dueBy = pool.Forever
	w.beat()
}

func (w *worker) beat() {
	h := &w.heartbeat
	frozen := w.loop.Elapsed() > h.dueBy
	h.dueBy = w.loop.Elapsed() + heartbeatInterval + suspiciousPause
	h.timer.Reset(heartbeatInterval)
	if !frozen || h.waiting != nil {
		return
	}
	h.waiting = link.Waiters{}
	server := w.server
	server.process.Background.Go(func() {
		ctx, cancel := context.WithTimeout(server.process.Lifetime, maxCatchUpWait)
		defer cancel()
		for _, shared := range server.served() {
			if !shared.IsCluster {
				_ = server.process.Refresh(ctx, shared.Name) // Without an answer, the last placement stands.
			}
		}
		w.loop.Post(func() {
			h.waiting.ResumeAll()
			h.waiting = nil
		})
	})
}

// catchingUp reports whether clients must wait for the stored state.
func (w *worker) catchingUp() bool {
	if w.heartbeat.timer != nil && w.loop.Elapsed() > w.heartbeat.dueBy {
		w.beat()
	}
	return w.heartbeat.waiting != nil
}
