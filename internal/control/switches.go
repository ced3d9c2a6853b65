package control

import (
	"context"
	"errors"

	"keyway/internal/control/state"
)

// ChangeSwitches changes the run-time switches of every proxy, and returns once this
// one has applied them. change may be called more than once. Under a twemproxy file
// they last until the proxy stops.
func (p *Pool) ChangeSwitches(ctx context.Context, change func(*state.Switches) error) error {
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
