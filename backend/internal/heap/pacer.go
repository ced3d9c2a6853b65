// Package heap measures the process's memory and paces its garbage collector.
package heap

import (
	"os"
	"runtime"
	"runtime/debug"
	"sync/atomic"
	"time"
)

const (
	// A cycle starts once garbage reaches 1/garbageShare of what is live, or
	// minGarbageBytes if that is more.
	garbageShare    = 6
	minGarbageBytes = 12 << 20
	// limitStepBytes is the least room that Go's memory limit leaves, and the step
	// in which it moves: each move stops the world for a moment.
	limitStepBytes = 32 << 20
	paceInterval   = 50 * time.Millisecond
	// notableBytes is a change, between two looks, that shows a trend.
	notableBytes = 256 << 10
	// watchInterval is how often the heap is looked at during a cycle.
	watchInterval = 5 * time.Millisecond
	// recheckInterval is how long buffers, which die unannounced, are believed live.
	recheckInterval = 20 * time.Second
)

const (
	heapMetric      = "/memory/classes/heap/objects:bytes"
	allocatedMetric = "/gc/heap/allocs:bytes"
	goalMetric      = "/gc/heap/goal:bytes"
	cyclesMetric    = "/gc/cycles/total:gc-cycles"
)

// Pacer keeps the resident set close to the size of the data, and so to maxmemory.
//
// Go collects whenever the heap has doubled, since it cannot know how much is
// garbage. The store knows: it is the heap's growth less the data's. So loading
// data starts no cycle at all, and deleting it starts one although nothing was
// allocated. Go's memory limit follows the data, for bursts between two looks.
//
// That limit is soft: Go lets the heap pass it rather than spend over half the CPU on
// collecting. So while a cycle lasts and the heap is near it, the loop is slowed down.
//
// Between cycles the process keeps to one processor, which is all the event loop
// can use: a spare one is woken in vain each time the loop idles, at a tenth of
// the CPU for each request. During a cycle it has several, or the collector would
// take turns of 10 ms with the loop.
//
// The zero value is ready to use.
type Pacer struct {
	dataBytes  atomic.Int64
	processors processors
	// lateCycle is set while the heap is near the limit during a cycle.
	lateCycle atomic.Pointer[lateCycle]

	// otherBytes is what the latest cycle found live besides the data.
	otherBytes    int64
	lastDataBytes int64
	lastHeapBytes int64
	cycles        int64
	lastCycle     time.Time
	// allocatedBytes is all that had been allocated when the latest cycle was seen to end.
	allocatedBytes int64
	// limitBytes only rises between cycles.
	limitBytes int64
	// peakBytes is the most that was live since memory was last given back.
	peakBytes int64
}

// Report tells the pacer, from any goroutine, how much data there is.
func (p *Pacer) Report(dataBytes int64) { p.dataBytes.Store(dataBytes) }

// Start takes over the whole process's collector until stop is called. It does
// nothing if GOGC or GOMEMLIMIT is set, and respects GOMAXPROCS.
func (p *Pacer) Start() (stop func()) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return func() {}
	}
	restoreProcessors := p.processors.manage()
	percent, limit := debug.SetGCPercent(-1), debug.SetMemoryLimit(-1)

	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		p.run(stopping)
	}()
	return func() {
		close(stopping)
		<-stopped
		debug.SetGCPercent(percent)
		debug.SetMemoryLimit(limit)
		restoreProcessors()
	}
}

func (p *Pacer) run(stopping <-chan struct{}) {
	ticker := time.NewTicker(paceInterval)
	defer ticker.Stop()
	for {
		p.pace()
		select {
		case <-ticker.C:
		case <-stopping:
			return
		}
	}
}

func (p *Pacer) pace() {
	dataBytes, heapBytes := p.dataBytes.Load(), readMetric(heapMetric)
	if readMetric(cyclesMetric) != p.cycles { // Go has started one, at a moment that is not known.
		least, most := p.noteCycle(p.allocatedBytes, p.lastDataBytes)
		p.otherBytes = min(max(p.otherBytes, least), most)
	}
	isMostlyDeleting := p.lastDataBytes-dataBytes > max(notableBytes, heapBytes-p.lastHeapBytes)
	liveBytes := dataBytes + p.otherBytes
	p.lastDataBytes, p.lastHeapBytes, p.peakBytes = dataBytes, heapBytes, max(p.peakBytes, heapBytes)
	p.raiseLimit(liveBytes)
	switch {
	case isMostlyDeleting: // One cycle at the end will do, and is the cheapest.
	case p.peakBytes-liveBytes > max(2*limitStepBytes, liveBytes/2),
		p.otherBytes > max(limitStepBytes, liveBytes/garbageShare) && time.Since(p.lastCycle) > recheckInterval:
		p.peakBytes = 0
		p.collect(debug.FreeOSMemory)
	case heapBytes-liveBytes > max(minGarbageBytes, liveBytes/garbageShare):
		p.collect(runtime.GC)
	}
}

// raiseLimit allows for the gaps between live objects. A limit that no cycle can
// meet would have the collector run without end.
func (p *Pacer) raiseLimit(liveBytes int64) {
	needed := liveBytes + liveBytes/2 + readMetric("/memory/classes/heap/unused:bytes")
	if limit := (needed/limitStepBytes + 2) * limitStepBytes; limit > p.limitBytes {
		p.limitBytes = limit
		debug.SetMemoryLimit(limit)
	}
}

// noteCycle returns bounds on what the latest cycle found live besides the data, given two
// figures from before it. All that is allocated during a cycle survives it, garbage or
// not. If that counted as live, each cycle would raise the limit for the next.
func (p *Pacer) noteCycle(allocatedBytes, dataBytes int64) (least, most int64) {
	p.cycles, p.allocatedBytes = readMetric(cyclesMetric), readMetric(allocatedMetric)
	p.lastCycle, p.limitBytes = time.Now(), 0
	survivingBytes := readMetric("/gc/heap/live:bytes")
	most = max(survivingBytes-max(dataBytes, p.dataBytes.Load()), 0) // Data that was deleted meanwhile has survived too.
	least = max(survivingBytes-dataBytes-(p.allocatedBytes-allocatedBytes), 0)
	return min(least, most), most
}

// collect runs a cycle, and has the loop throttled if the heap nears the limit meanwhile.
func (p *Pacer) collect(cycle func()) {
	allocatedBytes, dataBytes := readMetric(allocatedMetric), p.dataBytes.Load()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer p.AddProcessors()()
		cycle()
	}()
	for watch := time.Tick(watchInterval); ; {
		select {
		case <-watch:
			newDataBytes := max(p.dataBytes.Load()-dataBytes, 0)
			if readMetric(heapMetric)-newDataBytes <= readMetric(goalMetric)-lateMarginBytes {
				p.lateCycle.Store(nil)
			} else if p.lateCycle.Load() == nil {
				p.lateCycle.Store(&lateCycle{ended: ended, paidBytes: readMetric(allocatedMetric)})
			}
		case <-ended:
			p.lateCycle.Store(nil)
			p.otherBytes, _ = p.noteCycle(allocatedBytes, dataBytes)
			return
		}
	}
}
