package proxy

import (
	"errors"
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
	key       *hotKey // nil unless it is relieved
	refusedAt time.Time

	sizeBytes int
	// changes is a rate, from the count that had been reached at countedAt.
	changes   float64
	counted   int64
	countedAt time.Time
}

// learn takes in what the keeper has seen since the last time.
func (t *treated) learn(now time.Time) {
	if t.key == nil {
		if now.Sub(t.refusedAt) > lessonTerm {
			t.sizeBytes, t.changes = 0, 0
		}
		return
	}
	t.sizeBytes = int(t.key.sizeBytes.Load())
	if elapsed, count := now.Sub(t.countedAt), t.key.changes.Load(); elapsed >= heatInterval/2 {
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
func (s *Server) obstacle(p *poolShared) error {
	switch known, mode := p.heat.support.Load(), p.heat.mode(); {
	case mode <= hotkey.Detect:
	case p.settings().Twemproxy:
		return errTwemproxyRelief
	case s.id == "":
		return errors.New("the proxy has no id to name its links and copies by")
	case known != nil:
		return known.obstacle(mode)
	}
	return nil
}

// treat decides about each of a pool's hot keys, and returns those to relieve.
func (s *Server) treat(p *poolShared, now time.Time) (relieved []*hotKey) {
	h, served := p.heat, p.topology.Load()
	hot, settings := h.detector.Hot(h.pinned), h.settings
	settings.Mode = h.mode()
	known := s.surveyIfDue(p, len(hot) > 0, now)
	if known != nil {
		settings.CopyBudgetBytes = known.budgetBytes
	}
	judge, obstacle := hotkey.NewJudge(settings, len(served.shards)), s.obstacle(p)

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
		case obstacle != nil || served.placement.Shard([]byte(key.Name)) < 0:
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
			p.logger.Info("the treatment of a hot key has changed", "key", key.Name.String(), "database", key.Database, "treatment", next)
		}
		if !next.Relieves() {
			continue
		}
		if t.key == nil {
			t.key, t.counted, t.countedAt = &hotKey{ID: key.ID, pool: p.index, cached: next == hotkey.Cached}, 0, now
		}
		t.key.allowanceBytes.Store(int64(allowance))
		t.key.pinned.Store(key.Pinned)
		relieved = append(relieved, t.key)
	}
	return relieved
}

// surveyIfDue returns what is known of the pool's shards, and has that brought up to date.
func (s *Server) surveyIfDue(p *poolShared, anyHot bool, now time.Time) *support {
	h := p.heat
	known, mode := h.support.Load(), h.mode()
	if mode <= hotkey.Detect || p.settings().Twemproxy {
		return nil
	}
	stale := known == nil || known.topology != p.topology.Load() || now.After(known.due) && (anyHot || !known.complete)
	if stale && !h.surveying.Swap(true) {
		s.background.Go(func() {
			defer h.surveying.Store(false)
			found := p.survey(s.lifetime, mode)
			if obstacle := found.obstacle(mode); h.support.CompareAndSwap(known, found) && obstacle != nil && (known == nil || known.obstacle(mode) == nil) {
				p.logger.Warn("hot keys will be reported but not relieved", "mode", mode, "reason", obstacle)
			}
		})
	}
	return known
}

// relieve makes keys the hot set of every loop. A key's gate is shut for as long
// as any loop could let one of its writes pass unnoticed.
func (s *Server) relieve(keys []*hotKey) {
	fresh, dropped := without(keys, s.relieved), without(s.relieved, keys)
	if len(fresh)+len(dropped) > 0 {
		beginWrites(fresh)
		beginWrites(dropped) // and never ended
		for _, w := range s.workers {
			w.run(func() { w.useHotKeys(keys, fresh) })
		}
		endWrites(fresh)
		s.relieved = keys
	}
	if len(keys)+len(dropped) == 0 {
		return
	}
	w := s.keeper.worker
	w.run(func() {
		for _, key := range dropped {
			key.release()
		}
		for _, key := range keys {
			if key.pinned.Load() {
				w.usable(key) // which has it filled ahead of any read
			}
		}
	})
}

func without(keys, others []*hotKey) []*hotKey {
	return slices.DeleteFunc(slices.Clone(keys), func(key *hotKey) bool { return slices.Contains(others, key) })
}
