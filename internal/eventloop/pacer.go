package eventloop

import (
	"runtime"
	"time"
)

const (
	// A nap pays if it gathers so many events, and outlasts its own system calls.
	worthwhileEvents = 3
	shortestNap      = 15 * time.Microsecond
)

// pacer spaces a busy loop's rounds out, as a network card moderates its interrupts.
// To be woken for each packet costs the loop, and the sender, more than the packet does.
// A round that takes longer than the pace is followed by no nap, so capacity is not lost.
type pacer struct {
	pace time.Duration
	// gap is a moving average of the time between events.
	gap time.Duration
	// The present round has had so many events, the first at began.
	events           int
	began, lastEnded time.Duration
}

// rest follows a round that has left no work.
func (l *Loop) rest() {
	if l.pacer.pace = l.pace.allowed(); l.pacer.pace < shortestNap {
		l.pacer.events = 0
	} else if nap := l.pacer.napAfter(time.Since(l.started)); nap > 0 {
		runtime.Gosched() // The nap keeps the processor.
		l.sleeper.sleep(nap)
	}
}

// Paced reports whether the loop is so busy that it spaces its rounds out.
func (l *Loop) Paced() bool { return l.pacer.gathers() }

// gathers reports whether events come fast enough for naps.
func (p *pacer) gathers() bool { return p.pace >= shortestNap && worthwhileEvents*p.gap <= p.pace }

func (p *pacer) count(now time.Duration) {
	if p.events++; p.events == 1 {
		p.began = now
	}
}

// napAfter ends a round.
func (p *pacer) napAfter(now time.Duration) time.Duration {
	const memoryRounds = 8
	if p.events == 0 {
		return 0
	}
	longestGap := 4 * p.pace // One pause ends the naps, and a few busy rounds bring them back.
	p.gap += (min((now-p.lastEnded)/time.Duration(p.events), longestGap) - p.gap) / memoryRounds
	p.events, p.lastEnded = 0, now
	if nap := p.began + p.pace - now; nap >= shortestNap && p.gathers() {
		return nap
	}
	return 0
}
