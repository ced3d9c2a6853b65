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
)

// treated is what is being done about one hot key.
type treated struct {
	treatment hotkey.Treatment
	key       *Key // nil unless it is relieved
	refusedAt time.Time

	sizeBytes int
	// changes is a rate, from the count that had been reached at countedAt.
	changes   float64
	counted   int64
	countedAt time.Time
}

// learn takes in what its fills have shown since the last time.
func (t *treated) learn(now time.Time) {
	if t.key == nil {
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

func (t *treated) describe(key *hotkey.Key) {
	key.Treatment, key.SizeBytes = t.treatment, t.sizeBytes
	if t.key == nil {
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

// obstacle says why a pool's mode cannot relieve any key, if so.
func (h *Heat) obstacle() error {
	switch known, mode := h.support.Load(), h.Mode(); {
	case mode <= hotkey.Detect:
	case h.pool.Settings().Twemproxy:
		return errTwemproxyRelief
	case h.pool.Process.ID == "":
		return errors.New("the proxy has no id to name its links and copies by")
	case mode == hotkey.Split && slices.Contains(h.pool.Neighbours(), int(h.copyDatabase.Load())):
		return fmt.Errorf("database %d, where copies would go, is another pool's; choose another with hotkey.database", h.copyDatabase.Load())
	case known != nil:
		return known.obstacle(mode)
	}
	return nil
}

// treat decides about each of a pool's hot keys, and returns those to relieve.
func (h *Heat) treat(now time.Time) (relieved []*Key) {
	served := h.pool.Latest()
	hot, settings := h.detector.Hot(h.pinned), h.settings
	settings.Mode = h.Mode()
	known := h.surveyIfDue(len(hot) > 0, now)
	if known != nil {
		settings.CopyBudgetBytes = known.budgetBytes
	}
	judge, obstacle := hotkey.NewJudge(settings, len(served.Shards)), h.obstacle()

	previous := h.treated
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
		if next != t.treatment {
			if t.key != nil {
				t.key, t.refusedAt = nil, now
			}
			t.treatment = next
			h.pool.Logger.Info("the treatment of a hot key has changed", "key", key.Name.String(), "database", key.Database, "treatment", next)
		}
		if !next.Relieves() {
			continue
		}
		if t.key == nil {
			t.key, t.counted, t.countedAt = &Key{ID: key.ID, pool: h.pool.Index, cached: next == hotkey.Cached}, 0, now
		}
		t.key.allowanceBytes.Store(int64(allowance))
		t.key.pinned.Store(key.Pinned)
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
			if obstacle := found.obstacle(mode); h.support.CompareAndSwap(known, found) && obstacle != nil && (known == nil || known.obstacle(mode) == nil) {
				h.pool.Logger.Warn("hot keys will be reported but not relieved", "mode", mode, "reason", obstacle)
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
	})
}

func without(keys, others []*Key) []*Key {
	return slices.DeleteFunc(slices.Clone(keys), func(key *Key) bool { return slices.Contains(others, key) })
}
