package gate

import (
	"slices"
	"time"

	"keyway/internal/redis/script"
	"keyway/proxy/internal/claim"
	"keyway/proxy/internal/task"
)

// killPollInterval is how often SCRIPT KILL looks at the claims.
const killPollInterval = 10 * time.Millisecond

// Widen waits until the claim's script has the keys of a footprint too, and returns them.
func (c *Claim) Widen(f *Footprint) (*claim.Keys, error) {
	if c.ended {
		return nil, ErrRevoked
	}
	keys, own := f.Keys(), Footprint{shards: slices.Clone(f.Shards()), writes: f.writes} // f may be used again meanwhile.
	keys.Widens, keys.ReadOnly, keys.Script, keys.IsFunction = true, c.keys.ReadOnly, c.keys.Script, c.keys.IsFunction
	widening, err := c.gate.await(c.task, keys, func(n *claim.Node) claim.Ticket { return n.Widen(c.ticket, keys) })
	if err != nil {
		return nil, err
	}
	if refusal := widening.Unsettled(&own); refusal != nil && c.keys.Scope != claim.Recovery {
		widening.Release()
		return nil, refusal
	}
	c.widenings = append(c.widenings, widening)
	return keys, nil
}

// ShowScript tells every loop how far the claim's script has come.
func (c *Claim) ShowScript(state claim.Script, isFunction bool) {
	for _, each := range append(slices.Clip(c.widenings), c) {
		if keys := *each.keys; !each.ended && (keys.Script != state || keys.IsFunction != isFunction) {
			keys.Script, keys.IsFunction = state, isFunction
			each.Narrow(&keys)
		}
	}
}

func busyWith(keys *claim.Keys) error {
	if keys.IsFunction {
		return script.ErrBusyWithFunction
	}
	return script.ErrBusyWithScript
}

// busy returns the error for what meets the keys of a script that has run for long, or nil.
func (g *Gate) busy(meets func(*claim.Keys) bool) error {
	for _, p := range g.queue.Claims() {
		// The mail may say that it has ended, and its client may know that already.
		if p.Keys.Script >= claim.Killable && meets(p.Keys) && !g.hasMailAbout(p.Stamp) {
			return busyWith(p.Keys)
		}
	}
	return nil
}

func (g *Gate) hasMailAbout(stamp claim.Stamp) (has bool) {
	g.hub.step(g, func(*claim.Node) {
		has = slices.ContainsFunc(g.inbox, func(m claim.Message) bool { return m.Stamp == stamp })
	})
	return has
}

// KillScripts is SCRIPT KILL or FUNCTION KILL for the scripts that run in the pool's proxies. As on
// Redis, it waits until they have ended or have run for long. It reports whether it has ended any.
func (g *Gate) KillScripts(t *task.Task, functions bool) (killed bool, refusal error) {
	running := slices.DeleteFunc(slices.Clone(g.queue.Claims()), func(p *place) bool {
		return p.Keys.Script == claim.NoScript || p.Keys.Widens || !p.InForce()
	})
	asked := map[*place]bool{}
	for deadline := g.pool.Loop.Elapsed() + MaxWait; len(running) > 0 && g.pool.Loop.Elapsed() < deadline; {
		running = slices.DeleteFunc(running, func(p *place) bool {
			switch {
			case !p.InForce():
				killed = killed || asked[p]
			case p.Keys.Script == claim.Running:
				return false
			case p.Keys.Script == claim.Unkillable:
				refusal = script.ErrUnkillable
			case p.Keys.IsFunction != functions:
				refusal = busyWith(p.Keys)
			default:
				asked[p] = true
				g.hub.step(g, func(n *claim.Node) { n.Kill(p.Stamp) })
				return false
			}
			return true
		})
		if !t.AwaitFor(killPollInterval, func() bool { return len(running) == 0 }) {
			break
		}
	}
	return killed, refusal
}
