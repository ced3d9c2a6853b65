package control

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"keyway/hotkey"
	"keyway/internal/control/state"
)

// changeSwitches changes the run-time switches of every proxy, and returns once this
// one has applied them. change may be called more than once. Under a twemproxy file
// they last until the proxy stops.
func (p *Pool) changeSwitches(ctx context.Context, change func(*state.Switches) error) error {
	if _, err := p.state.Update(ctx, func(r *state.Record) error { return change(&r.Switches) }); err != nil {
		return err
	}
	return p.applySwitches()
}

// followSwitches works apart from the agent, since a change of mode may wait for shards.
func (p *Pool) followSwitches(ctx context.Context) {
	for ctx.Err() == nil {
		serial := p.View().Serial
		if err := p.applySwitches(); err != nil {
			p.logger.Error("cannot apply the pool's switches", "error", err)
		}
		_, _ = p.state.Await(ctx, func(view state.View) bool { return view.Serial != serial })
	}
}

func (p *Pool) applySwitches() error {
	p.switching.Lock()
	defer p.switching.Unlock()
	switches, mode := p.View().Switches, p.settings().HotKeys.Mode
	if switches.HotKeyMode != nil {
		mode = *switches.HotKeyMode
	}
	server, name := p.plane.proxy, p.Name()
	return errors.Join(p.applyLimits(), server.SetHotKeyMode(name, mode), server.SetPinnedKeys(name, switches.PinnedKeys))
}

var errOnlyDetected = errors.New("a twemproxy file only has hot keys detected; turn it into a native one with `keyway adopt`")

// SetHotKeyMode overrides the config's mode on every proxy, or with nil stops doing so.
func (p *Pool) SetHotKeyMode(ctx context.Context, mode *hotkey.Mode) error {
	return p.changeSwitches(ctx, func(switches *state.Switches) error {
		if p.Config().Twemproxy && mode != nil && *mode > hotkey.Detect {
			return errOnlyDetected
		}
		switches.HotKeyMode = mode
		return nil
	})
}

// Pin has a key relieved whether or not it is hot.
func (p *Pool) Pin(ctx context.Context, key hotkey.ID) error {
	return p.changeSwitches(ctx, func(switches *state.Switches) error {
		config := p.Config()
		switch elsewhere := p.Placement().Locate([]byte(key.Name)).Pool; {
		case config.Twemproxy:
			return errOnlyDetected
		case len(key.Name) > hotkey.MaxKeyBytes:
			return fmt.Errorf("only a key of up to %d bytes can be pinned", hotkey.MaxKeyBytes)
		case key.Database < 0 || key.Database > 0 && config.Database != 0:
			return fmt.Errorf("the pool has no database %d", key.Database)
		case elsewhere != "":
			return fmt.Errorf("a route sends this key to pool %q; pin it there", elsewhere)
		case config.HotKeys.Excludes(key.Name):
			return errors.New("the key has a prefix that hotkey.exclude lists")
		case slices.Contains(switches.PinnedKeys, key):
		case len(switches.PinnedKeys) == hotkey.MaxHotKeys:
			return fmt.Errorf("%d keys are pinned, which is the limit", hotkey.MaxHotKeys)
		default:
			switches.PinnedKeys = append(slices.Clone(switches.PinnedKeys), key)
		}
		return nil
	})
}

// Unpin undoes Pin.
func (p *Pool) Unpin(ctx context.Context, key hotkey.ID) error {
	return p.changeSwitches(ctx, func(switches *state.Switches) error {
		index := slices.Index(switches.PinnedKeys, key)
		if index < 0 {
			return fmt.Errorf(`"%v" is not pinned in database %d`, key.Name, key.Database)
		}
		switches.PinnedKeys = slices.Delete(slices.Clone(switches.PinnedKeys), index, index+1)
		return nil
	})
}
