// Package eventloop runs connections and timers on one goroutine, over gnet's
// poller.
//
// A loop works in rounds: it reads every connection that is ready, lets the
// handlers append output to any of its connections, and then writes each of
// those once. Handlers are never re-entered: whatever a method sets off (a
// write, a redelivery, OnClose) happens later in the round.
//
// The poller says which connections are ready. A [Driver] decides whether each is then
// read and written by a system call of its own, or in a batch through io_uring.
//
// A connection may speak TLS. Its handshake runs in a goroutine, and its records are
// then encrypted and decrypted on the loop.
//
// Only [Loop.Post] and [Loop.Stop] may be called from other goroutines. All else
// belongs to the loop's goroutine, or to its creator before [Loop.Run].
package eventloop

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	gneterrors "github.com/panjf2000/gnet/v2/pkg/errors"
	"github.com/panjf2000/gnet/v2/pkg/netpoll"
	"github.com/panjf2000/gnet/v2/pkg/queue"
	"golang.org/x/sys/unix"
)

// readBytes is the most that one connection reads in a round, unless it is in
// the middle of a larger message. It keeps a flood from starving the others.
const readBytes = 64 << 10

// watcher owns a descriptor in the poller.
type watcher interface {
	onEvent(ready readiness)
	Close()
}

// Loop is one event loop.
type Loop struct {
	poller   *netpoll.Poller
	driver   driver
	watchers []watcher // by descriptor
	wakeup   *wakeup
	pace     pace
	pacer    pacer
	sleeper  sleeper
	timers   timerQueue
	buffers  bufferPool
	scratch  []byte // every connection reads here first, so idle ones hold no buffer

	started time.Time
	now     time.Time
	elapsed time.Duration
	work    Work

	eager     bool
	roundEnd  []func()
	ready     []*Conn // have input that no event will announce
	serving   []*Conn // spare storage for ready
	unflushed []*Conn
	closed    []*Conn
	unwatched []int

	lifetime sync.RWMutex // keeps Post from waking a closed poller
	stopped  bool
	stopping atomic.Bool
}

// New returns a loop. Its descriptors are released when [Loop.Run] returns.
func New(driver Driver) (_ *Loop, err error) {
	l := &Loop{scratch: make([]byte, readBytes), started: time.Now()}
	l.readClock()
	if l.driver, err = driver.open(); err != nil {
		return nil, err
	}
	if l.poller, err = netpoll.OpenPoller(); err != nil {
		l.driver.close()
		return nil, err
	}
	if l.sleeper, err = openSleeper(); err != nil {
		l.driver.close()
		return nil, errors.Join(err, l.poller.Close())
	}
	if l.wakeup, err = newWakeup(l); err != nil {
		return nil, errors.Join(err, l.release())
	}
	return l, nil
}

func (l *Loop) release() error {
	l.driver.close()
	l.sleeper.close()
	return l.poller.Close()
}

// Run serves until [Loop.Stop], then closes every connection and listener.
func (l *Loop) Run() error {
	err := l.poller.Polling(func(fd int, event netpoll.IOEvent, flags netpoll.IOFlags) error {
		if w := l.watchers[fd]; w != nil {
			l.driver.dispatch(w, readinessOf(event, flags))
		}
		return nil
	})
	if errors.Is(err, gneterrors.ErrEngineShutdown) {
		err = nil
	}

	l.driver.catchUp()
	l.lifetime.Lock()
	l.stopped = true
	l.lifetime.Unlock()
	l.flushAll()
	for _, w := range l.watchers {
		if w != nil {
			w.Close()
		}
	}
	l.releaseClosed()
	l.closeUnwatched(0)
	l.timers.stopAlarm()
	return errors.Join(err, l.release())
}

// Stop makes Run return after the tasks posted so far. Output that the kernel
// does not take at once is dropped.
func (l *Loop) Stop() {
	l.stopping.Store(true)
	l.enqueue(func(any) error {
		l.lifetime.Lock()
		defer l.lifetime.Unlock()
		if l.stopped {
			return nil
		}
		// Queue the real stop behind every Post that has returned true.
		l.stopped = true
		return l.poller.Trigger(queue.HighPriority, func(any) error { return gneterrors.ErrEngineShutdown }, nil)
	})
}

// Post runs task on the loop. Tasks run in the order posted. It returns false,
// and the task never runs, once the loop has stopped. Work that should let
// connections in between its slices uses a [Timer] of zero delay instead.
func (l *Loop) Post(task func()) bool { return l.enqueue(l.task(task)) }

func (l *Loop) task(run func()) queue.Func {
	return func(any) error {
		l.driver.catchUp() // A timeout must not overtake the reply that has come.
		l.readClock()
		l.wakeup.signal()
		run()
		return nil
	}
}

func (l *Loop) enqueue(task queue.Func) bool {
	l.lifetime.RLock()
	defer l.lifetime.RUnlock()
	return !l.stopped && l.poller.Trigger(queue.HighPriority, task, nil) == nil
}

// Now is the time at which the current callback began.
func (l *Loop) Now() time.Time { return l.now }

// Elapsed is Now as monotonic time since the loop was made: cheaper to keep and
// to subtract.
func (l *Loop) Elapsed() time.Duration { return l.elapsed }

func (l *Loop) readClock() {
	l.now = time.Now()
	l.elapsed = l.now.Sub(l.started)
}

// SetEager makes a round of each connection's input, which saves two system calls
// for each batch of events. It suits a server whose connections do not write to
// a common one, and so gain nothing from waiting for each other. While the loop naps
// between rounds, they are whole ones again.
func (l *Loop) SetEager(eager bool) { l.eager = eager }

// answersAtOnce reports whether the next event is a round of its own.
func (l *Loop) answersAtOnce() bool { return l.eager && !l.wakeup.pending && !l.pacer.gathers() }

// OnRoundEnd registers hook to run after a round's input has been handled and
// before its output is written. It may run more than once in a round.
func (l *Loop) OnRoundEnd(hook func()) { l.roundEnd = append(l.roundEnd, hook) }

// endRound reports whether work is left for another round.
func (l *Loop) endRound() (more bool) {
	l.work.Rounds++
	if l.timers.due(l.elapsed) {
		l.runTimers()
	}
	l.ready, l.serving = l.serving[:0], l.ready
	for _, c := range l.serving {
		c.queuedReady = false
		c.serve()
	}
	clear(l.serving)

	for again := true; again; again = again || len(l.unflushed) > 0 || len(l.closed) > 0 {
		for _, hook := range l.roundEnd {
			hook()
		}
		again = len(l.closed) > 0 // The hooks must see what OnClose does.
		l.releaseClosed()
		l.flushAll()
	}
	return len(l.ready) > 0 || l.timers.yielding
}

func (l *Loop) flushAll() {
	l.work.Writes += int64(len(l.unflushed))
	l.driver.sendAhead(l.unflushed)
	for i := 0; i < len(l.unflushed); i++ { // OnDrain may add to the list.
		c := l.unflushed[i]
		l.unflushed[i] = nil
		c.queuedFlush = false
		c.flush()
	}
	l.unflushed = l.unflushed[:0]
}

func (l *Loop) releaseClosed() {
	for i := 0; i < len(l.closed); i++ { // OnClose may add to the list.
		c := l.closed[i]
		l.closed[i] = nil
		c.release()
	}
	l.closed = l.closed[:0]
}

// watch registers fd edge-triggered: pausing a connection then takes no system
// call, and its hang-up is still reported.
func (l *Loop) watch(fd int, w watcher) error {
	if fd >= len(l.watchers) {
		l.watchers = append(l.watchers, make([]watcher, fd+1-len(l.watchers))...)
	}
	if err := l.poller.AddRead(&netpoll.PollAttachment{FD: fd}, true); err != nil {
		return err
	}
	l.watchers[fd] = w
	return nil
}

// unwatch closes fd, but only between batches of events: one that has been
// reported for it must not reach the next owner of its number.
func (l *Loop) unwatch(fd int) {
	l.watchers[fd] = nil
	// Closing alone would leave it in the poller while a child process, between
	// fork and exec, still holds a copy.
	_ = l.poller.Delete(fd)
	if l.unwatched = append(l.unwatched, fd); len(l.unwatched) == 1 {
		l.enqueue(func(any) error { l.closeUnwatched(0); return nil })
	}
}

func (l *Loop) closeUnwatched(from int) {
	for _, fd := range l.unwatched[from:] {
		_ = unix.Close(fd)
	}
	l.unwatched = l.unwatched[:from]
}
