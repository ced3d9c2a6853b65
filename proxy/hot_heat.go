package proxy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"keyway/hotkey"
)

const heatInterval = 250 * time.Millisecond

// heat is what all loops share about a pool's hot keys.
type heat struct {
	settings    hotkey.Settings // but for the mode
	currentMode atomic.Uint32
	refills     *rate.Limiter // the keeper's
	doubts      doubts

	support        atomic.Pointer[support]
	surveying      atomic.Bool
	copyDatabase   atomic.Int64
	databaseChosen atomic.Bool

	// mutex guards the rest. It is never held while waiting for a loop.
	mutex    sync.Mutex
	detector *hotkey.Detector
	pinned   []hotkey.ID
	treated  map[hotkey.ID]*treated
	load     partitionLoad
}

func newHeat(settings hotkey.Settings) *heat {
	settings = settings.WithDefaults()
	h := &heat{settings: settings, detector: hotkey.NewDetector(settings, time.Now()), treated: map[hotkey.ID]*treated{}}
	h.refills = rate.NewLimiter(rate.Limit(settings.RefillBytesPerSecond), settings.CopyBudgetBytes)
	h.currentMode.Store(uint32(settings.Mode))
	h.copyDatabase.Store(int64(cmp.Or(settings.Database, defaultDatabases-1)))
	h.databaseChosen.Store(settings.Database != 0)
	return h
}

func (h *heat) mode() hotkey.Mode { return hotkey.Mode(h.currentMode.Load()) }

// watchHeat judges the samples until ctx ends.
func (s *Server) watchHeat(ctx context.Context) {
	ticker := time.NewTicker(heatInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			s.updateHeat()
		}
	}
}

func (s *Server) updateHeat() {
	s.heatMutex.Lock()
	defer s.heatMutex.Unlock()
	now := time.Now()
	samples := make([][][]hotkey.Sample, len(s.allPools())) // by pool and loop
	for _, w := range s.workers {
		w.run(func() {
			for index, p := range w.pools {
				samples[index] = append(samples[index], p.sampler.Take(now.Sub(s.heatUpdated)))
				if w == s.keeper.worker {
					p.settleDoubts()
				}
			}
		})
	}
	s.heatUpdated = now
	var relieved []*hotKey
	for index, shared := range s.allPools() {
		if shared.removed.Load() {
			continue
		}
		shared.heat.mutex.Lock()
		shared.detect(now, samples[index])
		relieved = append(relieved, s.treat(shared, now)...)
		shared.heat.mutex.Unlock()
	}
	s.relieve(relieved)
}

func (p *poolShared) detect(now time.Time, batches [][]hotkey.Sample) {
	h, placement := p.heat, p.topology.Load().placement
	h.load.advance(now, placement)
	promoted, cooled := h.detector.Update(now, func(yield func(*hotkey.Sample, int) bool) {
		for _, batch := range batches {
			for i := range batch {
				shard := placement.Shard(batch[i].Key)
				if shard >= 0 && !yield(&batch[i], shard) {
					return
				}
				h.load.count(&batch[i])
			}
		}
	})
	for _, key := range promoted {
		p.logger.Info("a key has turned hot", "key", key.Name.String(), "database", key.Database,
			"by", fmt.Sprintf("%v", key.Causes), "reads_per_second", int(key.Reads), "writes_per_second", int(key.Writes))
	}
	for _, key := range cooled {
		p.logger.Info("a hot key has cooled", "key", key.Name.String(), "database", key.Database,
			"peak_per_second", int(key.PeakRate), "after", key.Until.Sub(key.Since).Round(time.Second))
	}
}

// SetHotKeyMode switches a pool's mode. Like [Server.Stats], it waits for the loops.
func (s *Server) SetHotKeyMode(pool string, mode hotkey.Mode) error {
	p, err := s.pool(pool)
	if err != nil || p.heat.mode() == mode {
		return err
	}
	if mode > hotkey.Detect && p.settings().Twemproxy {
		return errTwemproxyRelief
	}
	if mode == hotkey.Split && p.cluster != nil {
		return errNoSplitInCluster
	}
	if mode > hotkey.Detect {
		p.heat.support.Store(p.survey(s.lifetime, mode))
	}
	p.heat.currentMode.Store(uint32(mode))
	s.updateHeat()
	return nil
}

var errTwemproxyRelief = errors.New("a twemproxy file only has hot keys detected; turn it into a native one with keyway adopt")

// SetPinnedKeys names the keys to relieve whether or not they are hot.
func (s *Server) SetPinnedKeys(pool string, keys []hotkey.ID) error {
	p, err := s.pool(pool)
	if err != nil {
		return err
	}
	if len(keys) > hotkey.MaxHotKeys {
		return fmt.Errorf("at most %d keys can be pinned", hotkey.MaxHotKeys)
	}
	p.heat.mutex.Lock()
	changed := !slices.Equal(p.heat.pinned, keys)
	p.heat.pinned = slices.Clone(keys)
	p.heat.mutex.Unlock()
	if changed {
		s.updateHeat()
	}
	return nil
}

// HotKeys describes a pool's hot and big keys.
func (s *Server) HotKeys(pool string) (hotkey.Report, error) {
	p, err := s.pool(pool)
	if err != nil {
		return hotkey.Report{}, err
	}
	h, placement := p.heat, p.topology.Load().placement
	h.mutex.Lock()
	defer h.mutex.Unlock()
	report := hotkey.Report{Mode: h.mode(), Hot: h.detector.Hot(h.pinned), History: h.detector.History(), Big: h.detector.Big()}
	if obstacle := s.obstacle(p); obstacle != nil {
		report.Unavailable = obstacle.Error()
	}
	for _, keys := range [][]hotkey.Key{report.Hot, report.History} {
		for i := range keys {
			keys[i].Shard = placement.Locate([]byte(keys[i].Name)).Shard
		}
	}
	for i := range report.Hot {
		if t := h.treated[report.Hot[i].ID]; t != nil {
			t.describe(&report.Hot[i])
		}
	}
	return report, nil
}
