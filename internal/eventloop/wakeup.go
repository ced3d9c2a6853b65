package eventloop

import "golang.org/x/sys/unix"

// wakeup ends a round. gnet has no hook for the end of a batch of events, and its
// queued tasks allocate and run until none is left. So the loop makes a
// descriptor of its own ready: the next poll reports it, behind the events that
// were already waiting.
type wakeup struct {
	loop             *Loop
	watched, written int
	pending          bool
}

func newWakeup(l *Loop) (w *wakeup, err error) {
	w = &wakeup{loop: l}
	if w.watched, w.written, err = openWakeup(); err != nil {
		return nil, err
	}
	if err := l.watch(w.watched, w); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

// signal makes sure that the round ends. It is free if that is already sure.
func (w *wakeup) signal() {
	if !w.pending {
		w.pending = true
		signalWakeup(w.written)
	}
}

func (w *wakeup) onEvent(readiness) {
	clearWakeup(w.watched)
	w.endRound()
}

// endRound needs pending set, so that the round's own work does not signal again.
func (w *wakeup) endRound() {
	more := w.loop.endRound()
	if w.pending = false; more {
		w.signal()
	} else {
		w.loop.rest()
	}
}

func (w *wakeup) Close() {
	w.pending = true // for good
	_ = unix.Close(w.watched)
	if w.written != w.watched {
		_ = unix.Close(w.written)
	}
}
