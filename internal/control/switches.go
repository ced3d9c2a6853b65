package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"keyway/hotkey"
	"keyway/internal/control/state"
)

// Switches are the settings that an operator changes at run time: the hot-key mode, pins and
// limits. They are kept in the record, so every proxy of the pool applies them.
type Switches struct {
	pool *Pool
	// Each is held from reading the record until the proxy has what was read.
	switching, limiting sync.Mutex
	unstored            unstoredLimits
}

// change returns once this proxy has applied what edit makes of the switches. edit may be
// called more than once. Under a twemproxy file the change lasts until the proxy stops.
func (s *Switches) change(ctx context.Context, edit func(*state.Switches) error) error {
	if _, err := s.pool.state.Update(ctx, func(r *state.Record) error { return edit(&r.Switches) }); err != nil {
		return err
	}
	return s.apply()
}

// follow works apart from the agent, since a change of mode may wait for shards.
func (s *Switches) follow(ctx context.Context) {
	for ctx.Err() == nil {
		serial := s.pool.View().Serial
		if err := s.apply(); err != nil {
			s.pool.logger.Error("cannot apply the pool's switches", "error", err)
		}
		_, _ = s.pool.state.Await(ctx, func(view state.View) bool { return view.Serial != serial })
	}
}

func (s *Switches) apply() error {
	s.switching.Lock()
	defer s.switching.Unlock()
	s.pool.tuner.apply()
	stored, settings := s.pool.View().Switches, s.pool.settings().HotKeys
	if stored.HotKeyMode != nil {
		settings.Mode, settings.ModeIsDefault = *stored.HotKeyMode, false
	}
	server, name := s.pool.plane.proxy, s.pool.Name()
	return errors.Join(s.applyLimits(), server.SetHotKeyMode(name, settings.Mode, settings.ModeIsDefault), server.SetPinnedKeys(name, stored.PinnedKeys))
}

var errOnlyDetected = errors.New("a twemproxy file only has hot keys detected; turn it into a native one with `keyway adopt`")

// SetHotKeyMode overrides the config's mode on every proxy, or with nil stops doing so.
func (s *Switches) SetHotKeyMode(ctx context.Context, mode *hotkey.Mode) error {
	return s.change(ctx, func(stored *state.Switches) error {
		if s.pool.Config().Twemproxy && mode != nil && *mode > hotkey.Detect {
			return errOnlyDetected
		}
		stored.HotKeyMode = mode
		return nil
	})
}

// Pin has a key relieved whether or not it is hot.
func (s *Switches) Pin(ctx context.Context, key hotkey.ID) error {
	return s.change(ctx, func(stored *state.Switches) error {
		config := s.pool.Config()
		switch elsewhere := s.pool.Placement().Locate([]byte(key.Name)).Pool; {
		case config.Twemproxy:
			return errOnlyDetected
		case len(key.Name) > hotkey.MaxKeyBytes:
			return fmt.Errorf("only a key of up to %d bytes can be pinned", hotkey.MaxKeyBytes)
		case key.Database < 0 || key.Database > 0 && config.HasOneDatabase():
			return fmt.Errorf("the pool has no database %d", key.Database)
		case elsewhere != "":
			return fmt.Errorf("a route sends this key to pool %q; pin it there", elsewhere)
		case config.HotKeys.Excludes(key.Name):
			return errors.New("the key has a prefix that hotkey.exclude lists")
		case slices.Contains(stored.PinnedKeys, key):
		case len(stored.PinnedKeys) == hotkey.MaxHotKeys:
			return fmt.Errorf("%d keys are pinned, which is the limit", hotkey.MaxHotKeys)
		default:
			stored.PinnedKeys = append(slices.Clone(stored.PinnedKeys), key)
		}
		return nil
	})
}

// Unpin undoes Pin.
func (s *Switches) Unpin(ctx context.Context, key hotkey.ID) error {
	return s.change(ctx, func(stored *state.Switches) error {
		index := slices.Index(stored.PinnedKeys, key)
		if index < 0 {
			return fmt.Errorf(`"%v" is not pinned in database %d`, key.Name, key.Database)
		}
		stored.PinnedKeys = slices.Delete(slices.Clone(stored.PinnedKeys), index, index+1)
		return nil
	})
}
