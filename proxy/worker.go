package proxy

import (
	"slices"
	"time"

	"keyway/conf"
	"keyway/internal/eventloop"
)

// worker is one event loop and all that it owns. Nothing here is locked: other
// goroutines reach it through the loop's Post.
type worker struct {
	server *Server
	loop   *eventloop.Loop
	pools  []*pool // in the server's order

	freeRequests     *request
	freeRequestCount int
	freeFanOuts      []*fanOut
	freeFollowUps    []*followUp
	freeCopyReads    []*copyRead

	// Scratch space, valid while one command is dispatched.
	args      [][]byte
	keys      []int
	encoded   []byte // the canonical form of an irregular request
	split     []byte // a fan-out's requests
	merged    []byte // a fan-out's reply
	rewritten []byte // a request for a copy
	touches   []touch
	reliefs   []relief
	effects   effects
	// scratchTimer lets go of large buffers, which a busy loop soon makes again.
	scratchTimer *eventloop.Timer

	// choosesPaths is set if some pool has write_ack or read_from.
	choosesPaths bool
	// hasCluster is set if some pool is one. A route can lead any client there.
	hasCluster bool
	// sheds is set if some pool has shedding.
	sheds bool

	hot *hotSet // nil unless some key is relieved
	// copyReaders holds every client that may be waiting for a copy.
	copyReaders []*client
	copyTimer   *eventloop.Timer

	// batching holds the clients with replies that wait for the rest of a batch.
	batching   []*client
	batchTimer *eventloop.Timer

	paces bool

	tasks     map[*task]struct{}
	holds     []*poolHold
	draining  bool
	heartbeat heartbeat
}

func newWorker(s *Server) (*worker, error) {
	loop, err := eventloop.New()
	if err != nil {
		return nil, err
	}
	w := &worker{server: s, loop: loop, tasks: map[*task]struct{}{}}
	w.batchTimer, w.copyTimer = loop.NewTimer(w.flushBatches), loop.NewTimer(w.checkCopyReaders)
	w.scratchTimer = loop.NewTimer(w.dropScratch)
	for _, shared := range s.allPools() {
		w.addPool(shared)
	}
	for _, p := range w.pools {
		p.obey(p.policy)
	}
	return w, nil
}

func (w *worker) addPool(shared *poolShared) {
	p := newPool(w, shared)
	w.pools, shared.sides = append(w.pools, p), append(shared.sides, p)
	w.choosesPaths = w.choosesPaths || p.config.WriteAck.Any() || p.config.ReadFrom != conf.ReadPrimary
	w.hasCluster = w.hasCluster || shared.cluster != nil
}

// pool returns this loop's side of the latest pool with a name, or nil.
func (w *worker) pool(name string) *pool {
	for _, p := range slices.Backward(w.pools) {
		if p.name == name {
			return p
		}
	}
	return nil
}

// serve runs the loop until it stops, and then ends the tasks that still wait.
func (w *worker) serve() error {
	err := w.loop.Run()
	for t := range w.tasks {
		t.running = true
		t.stop()
	}
	return err
}

func (w *worker) start() {
	if w.server.refresh != nil {
		w.startHeartbeat()
	}
}

// clock is the start of the loop's round, in a time that all loops share.
func (w *worker) clock() time.Duration { return w.loop.Now().Sub(w.server.started) }

// run runs task on the loop and waits for it. It returns false if the loop has stopped.
func (w *worker) run(task func()) bool {
	done := make(chan struct{})
	if !w.loop.Post(func() { task(); close(done) }) {
		return false
	}
	<-done
	return true
}

// trimScratch lets go of what one huge command left behind.
func (w *worker) trimScratch() {
	if cap(w.args) > maxKeptScratchElements {
		w.args, w.keys, w.touches = nil, nil, nil
	}
	switch size := cap(w.encoded) + cap(w.split) + cap(w.merged) + cap(w.rewritten); {
	case size > maxKeptScratchBytes:
		w.dropScratch()
	case size > restingScratchBytes && !w.scratchTimer.Armed():
		w.scratchTimer.Reset(largeScratchLife)
	}
}

func (w *worker) dropScratch() { w.encoded, w.split, w.merged, w.rewritten = nil, nil, nil, nil }

func (w *worker) closeListeners() {
	for _, p := range w.pools {
		p.listener.Load().Close()
	}
}

// drain stops the loop once every client has its replies.
func (w *worker) drain() {
	w.draining = true
	w.loop.NewTimer(func() {
		w.server.logger.Warn("stopping although some clients still wait for replies", "waited", drainTimeout)
		w.loop.Stop()
	}).Reset(drainTimeout)
	for _, p := range w.pools {
		p.drain()
	}
	w.stopIfDrained()
}

func (w *worker) stopIfDrained() {
	if !w.draining {
		return
	}
	for _, p := range w.pools {
		if len(p.clients) > 0 {
			return
		}
	}
	w.loop.Stop()
}
