package eventloop

import "golang.org/x/sys/unix"

// bell ends a round. gnet has no hook for the end of a batch of events, and its
// queued tasks allocate and run until none is left. So the loop makes a
// descriptor of its own ready: the next poll reports it, behind the events that
// were already waiting.
type bell struct {
	loop          *Loop
	watched, rung int
	ringing       bool
}

func newBell(l *Loop) (b *bell, err error) {
	b = &bell{loop: l}
	if b.watched, b.rung, err = openBell(); err != nil {
		return nil, err
	}
	if err := l.watch(b.watched, b); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

// ring makes sure that the round ends. It is free if that is already sure.
func (b *bell) ring() {
	if !b.ringing {
		b.ringing = true
		ringBell(b.rung)
	}
}

func (b *bell) onEvent(readiness) {
	silenceBell(b.watched)
	b.endRound()
}

// endRound needs ringing set, so that the round's own work does not ring again.
func (b *bell) endRound() {
	more := b.loop.endRound()
	if b.ringing = false; more {
		b.ring()
	} else {
		b.loop.rest()
	}
}

func (b *bell) Close() {
	b.ringing = true // for good
	_ = unix.Close(b.watched)
	if b.rung != b.watched {
		_ = unix.Close(b.rung)
	}
}
