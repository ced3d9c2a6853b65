package proxy

import (
	"time"

	"keyway/hotkey"
	"keyway/router"
)

// loadWindow is the least that [Server.PartitionLoad] looks back, and half the most.
const loadWindow = 30 * time.Second

// partitionLoad counts requests by partition, in two windows.
type partitionLoad struct {
	placement        *router.Placement
	earlier, current map[int]float64
	since, turned    time.Time
}

func (l *partitionLoad) advance(now time.Time, placement *router.Placement) {
	if l.placement != placement {
		*l = partitionLoad{placement: placement, current: map[int]float64{}, since: now, turned: now}
	} else if now.Sub(l.turned) >= loadWindow {
		l.earlier, l.current, l.since, l.turned = l.current, map[int]float64{}, l.turned, now
	}
}

func (l *partitionLoad) count(sample *hotkey.Sample) {
	if partition := l.placement.Locate(sample.Key).Partition; partition >= 0 {
		l.current[partition] += sample.Weight
	}
}

// PartitionLoad returns the requests a second for each of a pool's partitions, over
// the last minute at most. It is nil unless the pool's keys are being counted.
func (s *Server) PartitionLoad(pool string) []float64 {
	p, err := s.pool(pool)
	if err != nil || p.heat.mode() == hotkey.Off {
		return nil
	}
	p.heat.mutex.Lock()
	defer p.heat.mutex.Unlock()
	load, placement := &p.heat.load, p.topology.Load().placement
	rates, seconds := make([]float64, placement.Partitions()), time.Since(load.since).Seconds()
	for partition := 0; load.placement == placement && partition < len(rates); partition++ {
		rates[partition] = (load.earlier[partition] + load.current[partition]) / seconds
	}
	return rates
}
