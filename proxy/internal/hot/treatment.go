package hot

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"keyway/hotkey"
)

const (
	// A key that has lost its relief is judged again after refusalTerm, and what
	// only relieving it could show is forgotten after lessonTerm.
	refusalTerm = time.Second
	lessonTerm  = 15 * time.Second
	// minCombinableShare of a hot key's requests must be counting or pushing for that to be combined.
	minCombinableShare = 0.1
)

// treated is what is being done about one hot key.
type treated struct {
	treatment hotkey.Treatment
	key       *Key // nil unless it is relieved or combined
	refusedAt time.Time
	// combinableAt is when writes that can be combined were last a good part of its load.
	combinableAt time.Time

	sizeBytes int
	// changes is a rate, from the count that had been reached at countedAt.
	changes   float64
	counted   int64
	countedAt time.Time
}

// learn takes in what its fills have shown since the last time.
func (t *treated) learn(now time.Time) {
	if !t.treatment.Relieves() {
		if now.Sub(t.refusedAt) > lessonTerm {
			t.sizeBytes, t.changes = 0, 0
		}
		return
	}
	t.sizeBytes = int(t.key.sizeBytes.Load())
	if elapsed, count := now.Sub(t.countedAt), t.key.changes.Load(); elapsed >= interval/2 {
		t.changes += (float64(count-t.counted)/elapsed.Seconds() - t.changes) / 2
		t.counted, t.countedAt = count, now
	}
}

// shown is the treatment of its reads, unless only its writes have one.
func (t *treated) shown() hotkey.Treatment {
	if t.key != nil && !t.key.relieved {
		return hotkey.Combined
	}
	return t.treatment
}

func (t *treated) describe(key *hotkey.Key) {
	if key.Treatment, key.SizeBytes = t.shown(), t.sizeBytes; t.key == nil {
		return
	}
	if current := t.key.current.Load(); current != nil && !current.missing {
		for _, held := range current.copies {
			if held.ready.Load() {
				key.Copies++
			}
		}
	}
}

// obstacle says why a pool's mode cannot relieve any key's reads, if so.
func (h *Heat) obstacle() error {
	switch known, mode := h.support.Load(), h.Mode(); {
	case mode <= hotkey.Detect:
	case h.pool.Settings().Twemproxy:
		return errTwemproxyRelief
	case h.pool.Process.ID == "":
		return errors.New("the proxy has no id to name its links and copies by")
	case h.modeIsDefault.Load() && h.whyNotExact() != nil:
		return fmt.Errorf("another proxy's write could be seen late, since %w; set hotkey.mode to accept that", h.whyNotExact())
	case known != nil:
		return known.tracking
	}
	return nil
}

// whyNotExact says why other proxies may not hear of this one's shares, if so.
func (h *Heat) whyNotExact() error {
	if h.pool.IsCluster {
		return errors.New("the pool is a Redis Cluster")
	}
	return h.claims.Obstacle()
}

// whyNotSplit says why mode split keeps replies in the proxy instead, if it does.
func (h *Heat) whyNotSplit() error {
	database, wantedAt := h.copyDatabase.Load(), time.Duration(h.wantedAt.Load())
	switch known := h.support.Load(); {
	case h.Mode() != hotkey.Split:
	case slices.Contains(h.pool.Neighbours(), int(database)):
		return fmt.Errorf("database %d, where copies would go, is another pool's; choose another with hotkey.database", database)
	case wantedAt > 0 && h.pool.Process.Clock() < wantedAt+yieldTerm:
		return fmt.Errorf("clients use database %d, where copies would go; choose another with hotkey.database", database)
	case known != nil:
		return known.copies
	}
	return nil
}

// combinable returns the rates of the writes that could be combined, for the hot keys that have any.
func (h *Heat) combinable(samples [][]hotkey.Sample) map[*treated]float64 {
	if len(h.treated) == 0 || h.pool.Settings().Twemproxy || h.pool.IsCluster {
		return nil
	}
	rates := map[*treated]float64{}
	for _, batch := range samples {
		for i := range batch {
			if s := &batch[i]; s.Combinable {
				rates[h.treated[hotkey.ID{Name: hotkey.Name(s.Key), Database: s.Database}]] += s.Weight / interval.Seconds()
			}
		}
	}
	return rates
}

// treat decides about each of a pool's hot keys, and returns those to relieve or combine.
func (h *Heat) treat(now time.Time, samples [][]hotkey.Sample) (relieved []*Key) {
	served := h.pool.Latest()
	hot, settings := h.detector.Hot(h.pinned), h.settings
	settings.Mode = h.Mode()
	known := h.surveyIfDue(len(hot) > 0, now)
	if known != nil {
		settings.CopyBudgetBytes = known.budgetBytes
	}
	if h.whyNotSplit() != nil {
		settings.Mode = hotkey.Cache
	}
	judge, obstacle := hotkey.NewJudge(settings, len(served.Shards)), h.obstacle()

	previous, combinable := h.treated, h.combinable(samples)
	h.treated = make(map[hotkey.ID]*treated, len(hot))
	for _, key := range hot {
		t := previous[key.ID]
		if t == nil {
			t = new(treated)
		}
		h.treated[key.ID] = t
		t.learn(now)
		key.SizeBytes = t.sizeBytes
		allowance, next := judge.Allowance(), t.treatment
		switch {
		case obstacle != nil || served.Placement.Shard([]byte(key.Name)) < 0:
			next = hotkey.Unsupported
		case known == nil:
			next = hotkey.Reported
		case t.treatment < hotkey.OverBudget || now.Sub(t.refusedAt) >= refusalTerm || key.Pinned:
			next = judge.Treat(hotkey.Candidate{Key: key, Changes: t.changes})
		}
		if combinable[t] > key.Rate()*minCombinableShare && !settings.Excludes(key.Name) {
			t.combinableAt = now
		}
		combines := settings.Mode > hotkey.Detect && now.Sub(t.combinableAt) < settings.CoolAfter
		before := t.shown()
		if next != t.treatment && t.treatment.Relieves() {
			t.refusedAt = now
		}
		if next != t.treatment && (next.Relieves() || t.treatment.Relieves()) || !next.Relieves() && !combines {
			t.key = nil
		}
		if t.treatment = next; t.key == nil && (next.Relieves() || combines) {
			t.key, t.counted, t.countedAt = &Key{ID: key.ID, pool: h.pool.Index, relieved: next.Relieves(), cached: next == hotkey.Cached}, 0, now
		}
		if t.shown() != before {
			h.pool.Logger.Info("the treatment of a hot key has changed", "key", key.Name.String(), "database", key.Database, "treatment", t.shown())
		}
		if t.key == nil {
			continue
		}
		t.key.combined.Store(combines)
		t.key.allowanceBytes.Store(int64(allowance))
		t.key.pinned.Store(key.Pinned && next.Relieves())
		relieved = append(relieved, t.key)
	}
	return relieved
}

// surveyIfDue returns what is known of the pool's shards, and has that brought up to date.
func (h *Heat) surveyIfDue(anyHot bool, now time.Time) *support {
	known, mode := h.support.Load(), h.Mode()
	if mode <= hotkey.Detect || h.pool.Settings().Twemproxy {
		return nil
	}
	stale := known == nil || known.topology != h.pool.Latest() || now.After(known.due) && (anyHot || !known.complete)
	if stale && !h.surveying.Swap(true) {
		h.pool.Process.Background.Go(func() {
			defer h.surveying.Store(false)
			found := h.survey(h.pool.Process.Lifetime, mode)
			if h.support.CompareAndSwap(known, found) && found.tracking != nil && (known == nil || known.tracking == nil) {
				h.pool.Logger.Warn("hot keys will be reported but not relieved", "mode", mode, "reason", found.tracking)
			}
		})
	}
	return known
}

// relieve makes keys the hot set of every loop. A key's gate is shut for as long
// as any loop could let one of its writes pass unnoticed.
func (m *Manager) relieve(keys []*Key) {
	fresh, dropped := without(keys, m.relieved), without(m.relieved, keys)
	if len(fresh)+len(dropped) > 0 {
		BeginWrites(fresh)
		BeginWrites(dropped) // and never ended
		for _, l := range m.loops {
			l.Do(func() { l.useHotKeys(keys, fresh) })
		}
		EndWrites(fresh)
		m.relieved = keys
	}
	if len(keys)+len(dropped) == 0 {
		return
	}
	l := m.loops[0]
	l.Do(func() {
		for _, key := range dropped {
			key.release(l)
		}
		for _, key := range keys {
			if key.pinned.Load() {
				l.usable(key) // which has it filled ahead of any read
			}
		}
		l.visitOriginals(keys)
	})
}

func without(keys, others []*Key) []*Key {
	return slices.DeleteFunc(slices.Clone(keys), func(key *Key) bool { return slices.Contains(others, key) })
}
