package heap

import (
	"os"
	"runtime"
	"sync"
)

// minProcessors is the least number at which Go sets one aside for marking.
const minProcessors = 4

// processors keeps the process to one processor unless there is work beside the loop's.
type processors struct {
	mutex sync.Mutex
	wide  int // or 0 if the number is not ours to set
	users int
}

func (p *processors) manage() (restore func()) {
	if os.Getenv("GOMAXPROCS") != "" {
		return func() {}
	}
	original := runtime.GOMAXPROCS(0)
	p.change(func() { p.wide = max(original, minProcessors) })
	return func() {
		p.change(func() { p.wide = 0 })
		runtime.GOMAXPROCS(original)
	}
}

func (p *processors) change(edit func()) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	switch edit(); {
	case p.wide == 0:
	case p.users > 0:
		runtime.GOMAXPROCS(p.wide)
	default:
		runtime.GOMAXPROCS(1)
	}
}

// AddProcessors gives the process several processors until release is called. A goroutine
// that is going to compute or to wait for a disk calls it, or it would hold up the
// event loop. It may wait for a cycle to end, and so is not for the loop itself.
func (p *Pacer) AddProcessors() (release func()) {
	p.processors.change(func() { p.processors.users++ })
	return func() { p.processors.change(func() { p.processors.users-- }) }
}
