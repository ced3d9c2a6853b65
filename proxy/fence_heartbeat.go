package proxy

import (
	"context"
	"time"

	"keyway/internal/eventloop"
)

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
	waiting map[*client]struct{}
}

func (w *worker) startHeartbeat() {
	w.heartbeat.timer = w.loop.NewTimer(w.beat)
	w.heartbeat.dueBy = forever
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
	h.waiting = map[*client]struct{}{}
	server := w.server
	server.background.Go(func() {
		ctx, cancel := context.WithTimeout(server.lifetime, maxCatchUpWait)
		defer cancel()
		for _, shared := range server.servedPools() {
			if shared.cluster == nil {
				_ = server.refresh(ctx, shared.name) // Without an answer, the last placement stands.
			}
		}
		w.loop.Post(func() {
			resumeAll(h.waiting)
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
