package hot

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"keyway/hotkey"
	"keyway/proxy/internal/gate"
	"keyway/proxy/internal/outcome"
	"keyway/proxy/internal/pool"
)

// Heat is what all loops share about a pool's hot keys.
type Heat struct {
	manager       *Manager
	pool          *pool.Shared
	claims        *gate.Hub
	settings      hotkey.Settings // but for the mode
	currentMode   atomic.Uint32
	modeIsDefault atomic.Bool
	refills       *rate.Limiter

	support        atomic.Pointer[support]
	surveying      atomic.Bool
	copyDatabase   atomic.Int64
	databaseChosen atomic.Bool
	// wantedAt is when a client last named that database, on the process's clock, or 0.
	wantedAt atomic.Int64
	balanced atomic.Bool

	// mutex guards the rest. It is never held while waiting for a loop.
	mutex    sync.Mutex
	detector *hotkey.Detector
	pinned   []hotkey.ID
	treated  map[hotkey.ID]*treated
	load     partitionLoad
}

var (
	errTwemproxyRelief  = errors.New("a twemproxy file only has hot keys detected; turn it into a native one with keyway adopt")
	errNoSplitInCluster = errors.New("a cluster's nodes cannot hold copies of each other's keys; use mode cache")
)

// NewHeat returns a pool's, which counts once [Loop.Add] has given it to every loop.
func (m *Manager) NewHeat(p *pool.Shared, claims *gate.Hub) (*Heat, error) {
	settings := p.Settings().HotKeys.WithDefaults()
	if settings.Mode == hotkey.Split && p.IsCluster {
		return nil, errNoSplitInCluster
	}
	h := &Heat{manager: m, pool: p, claims: claims, settings: settings, detector: hotkey.NewDetector(settings, time.Now()), treated: map[hotkey.ID]*treated{}}
	h.refills = rate.NewLimiter(rate.Limit(settings.RefillBytesPerSecond), settings.CopyBudgetBytes)
	h.currentMode.Store(uint32(settings.Mode))
	h.modeIsDefault.Store(settings.ModeIsDefault)
	if h.copyDatabase.Store(int64(cmp.Or(settings.Database, pool.DefaultDatabases-1))); settings.Mode == hotkey.Split {
		p.CopyDatabase.Store(h.copyDatabase.Load())
	}
	h.databaseChosen.Store(settings.Database != 0)
	return h, nil
}

// Mode is the one in force.
func (h *Heat) Mode() hotkey.Mode { return hotkey.Mode(h.currentMode.Load()) }

// SetMode switches it, and waits for the loops.
func (h *Heat) SetMode(mode hotkey.Mode, isDefault bool) error {
	switch {
	case mode == h.Mode() && isDefault == h.modeIsDefault.Load():
		return nil
	case mode > hotkey.Detect && h.pool.Settings().Twemproxy:
		return errTwemproxyRelief
	case mode == hotkey.Split && h.pool.IsCluster:
		return errNoSplitInCluster
	case mode > hotkey.Detect:
		h.support.Store(h.survey(h.pool.Process.Lifetime, mode))
	}
	h.currentMode.Store(uint32(mode))
	h.modeIsDefault.Store(isDefault)
	h.manager.Update()
	return nil
}

// Pin names the keys to relieve whether or not they are hot.
func (h *Heat) Pin(keys []hotkey.ID) error {
	if len(keys) > hotkey.MaxHotKeys {
		return fmt.Errorf("at most %d keys can be pinned", hotkey.MaxHotKeys)
	}
	h.mutex.Lock()
	changed := !slices.Equal(h.pinned, keys)
	h.pinned = slices.Clone(keys)
	h.mutex.Unlock()
	if changed {
		h.manager.Update()
	}
	return nil
}

// Frequency turns a shard's reply to OBJECT FREQ into the proxy's own count, where the shard keeps none.
func (h *Heat) Frequency(id hotkey.ID, reply outcome.Reply) outcome.Reply {
	if h.Mode() == hotkey.Off || !reply.IsError() || !bytes.Contains(reply.Raw, []byte("LFU")) {
		return reply
	}
	h.mutex.Lock()
	defer h.mutex.Unlock()
	return outcome.Int(int64(h.detector.Frequency(id)))
}

func (h *Heat) detect(now time.Time, batches [][]hotkey.Sample) {
	placement := h.pool.Latest().Placement
	if h.measure(now, batches); h.Mode() == hotkey.Off {
		batches = nil // They were drawn for balancing alone.
	}
	promoted, cooled := h.detector.Update(now, func(yield func(*hotkey.Sample, int) bool) {
		for _, batch := range batches {
			for i := range batch {
				shard := placement.Shard(batch[i].Key)
				if shard >= 0 && !yield(&batch[i], shard) {
					return
				}
			}
		}
	})
	for _, key := range promoted {
		h.pool.Logger.Info("a key has turned hot", "key", key.Name.String(), "database", key.Database,
			"by", fmt.Sprintf("%v", key.Causes), "reads_per_second", int(key.Reads), "writes_per_second", int(key.Writes))
	}
	for _, key := range cooled {
		h.pool.Logger.Info("a hot key has cooled", "key", key.Name.String(), "database", key.Database,
			"peak_per_second", int(key.PeakRate), "after", key.Until.Sub(key.Since).Round(time.Second))
	}
}

// Report describes the pool's hot and big keys.
func (h *Heat) Report() hotkey.Report {
	placement := h.pool.Latest().Placement
	h.mutex.Lock()
	defer h.mutex.Unlock()
	report := hotkey.Report{Mode: h.Mode(), Hot: h.detector.Hot(h.pinned), History: h.detector.History(), Big: h.detector.Big()}
	if obstacle := h.obstacle(); obstacle != nil {
		report.Unavailable = obstacle.Error()
	} else if reason := h.whyNotSplit(); reason != nil {
		report.NotSplit = reason.Error()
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
	return report
}
