package eventloop

import (
	"container/heap"
	"time"
)

// Timer calls a function on its loop. It fires once for each Reset, never early.
type Timer struct {
	loop     *Loop
	fire     func()
	deadline time.Duration // in the loop's Elapsed time
	index    int           // in the loop's queue; -1 when not armed
}

// NewTimer returns a timer that is not armed.
func (l *Loop) NewTimer(fire func()) *Timer { return &Timer{loop: l, fire: fire, index: -1} }

// Armed reports whether the timer is waiting to fire.
func (t *Timer) Armed() bool { return t.index >= 0 }

// Reset arms the timer to fire delay after the loop's Now, replacing any earlier
// deadline. With no delay it fires as soon as the loop has polled once more.
func (t *Timer) Reset(delay time.Duration) {
	const longestDelay = 100 * 365 * 24 * time.Hour // keeps the sum from overflowing
	t.Stop()
	t.deadline = t.loop.elapsed + min(max(delay, 1), longestDelay)
	heap.Push(&t.loop.timers, t)
	if delay <= 0 {
		t.loop.timers.yielding = true
		t.loop.wakeup.signal()
	} else if !t.loop.timers.running {
		t.loop.setAlarm()
	}
}

// Stop disarms the timer.
func (t *Timer) Stop() {
	if t.Armed() {
		heap.Remove(&t.loop.timers, t.index)
	}
}

// runTimers fires the timers that are due. One that is reset meanwhile lies
// after the time read here, so it waits for the next call.
func (l *Loop) runTimers() {
	queue := &l.timers
	l.readClock()
	queue.running, queue.yielding = true, false
	for due := l.elapsed; queue.Len() > 0 && queue.timers[0].deadline <= due; {
		timer := queue.timers[0]
		timer.Stop()
		timer.fire()
	}
	queue.running = false
	l.setAlarm()
}

// setAlarm makes sure that the loop wakes by the first deadline. An alarm that
// is too early is left alone: waking for nothing is cheaper than moving it
// every time a timer is stopped.
func (l *Loop) setAlarm() {
	queue := &l.timers
	if queue.Len() == 0 || queue.yielding {
		return
	}
	deadline := queue.timers[0].deadline
	if queue.alarmAt != 0 && queue.alarmAt <= deadline {
		return
	}
	queue.alarmAt = deadline
	delay := deadline - time.Since(l.started)
	if queue.alarm != nil {
		queue.alarm.Reset(delay)
		return
	}
	wake := l.task(func() {
		queue.alarmAt = 0
		l.runTimers()
	})
	queue.alarm = time.AfterFunc(delay, func() { l.enqueue(wake) })
}

// timerQueue is a heap of armed timers, and the one runtime timer that wakes
// the loop for them: gnet's poller takes no timeout.
type timerQueue struct {
	timers  []*Timer
	running bool
	// yielding says that a timer without delay waits for the next round.
	yielding bool
	alarm    *time.Timer
	alarmAt  time.Duration // 0 when no alarm is set
}

func (q *timerQueue) due(now time.Duration) bool {
	return q.yielding || q.Len() > 0 && q.timers[0].deadline <= now
}

func (q *timerQueue) stopAlarm() {
	if q.alarm != nil {
		q.alarm.Stop()
	}
}

func (q *timerQueue) Len() int           { return len(q.timers) }
func (q *timerQueue) Less(i, j int) bool { return q.timers[i].deadline < q.timers[j].deadline }

func (q *timerQueue) Swap(i, j int) {
	q.timers[i], q.timers[j] = q.timers[j], q.timers[i]
	q.timers[i].index, q.timers[j].index = i, j
}

func (q *timerQueue) Push(item any) {
	timer := item.(*Timer)
	timer.index = len(q.timers)
	q.timers = append(q.timers, timer)
}

func (q *timerQueue) Pop() any {
	last := len(q.timers) - 1
	timer := q.timers[last]
	q.timers[last], q.timers, timer.index = nil, q.timers[:last], -1
	return timer
}
