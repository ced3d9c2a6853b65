package backend

import (
	"time"

	"keyway/backend/internal/effects"
	"keyway/internal/eventloop"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

// pause is the state of CLIENT PAUSE. A postponed request is left unconsumed in
// its connection, and is parsed again when the pause ends.
type pause struct {
	scope     pauseScope
	until     time.Duration
	timer     *eventloop.Timer
	postponed clientSet
}

type pauseScope uint8

const (
	pauseNothing pauseScope = iota
	pauseWrites
	pauseAll
)

func (p *pause) holds(c *client, spec *command.Spec) bool {
	isHeld := p.scope == pauseAll || p.scope == pauseWrites && (c.effectiveFlags(spec).Has(command.Write) || effects.MayWrite(spec))
	return isHeld && !c.replica.IsAttached()
}

func (p *pause) postpone(c *client) {
	p.postponed[c] = struct{}{}
	c.conn.Pause()
}

func (s *Server) endPause() {
	p := &s.pause
	if p.scope == pauseNothing {
		return
	}
	p.timer.Stop()
	for c := range p.postponed {
		c.conn.Resume()
	}
	*p = pause{}
	s.chooseExpiryRule()
	s.replication.Resume()
}

func clientPause(c *client, args [][]byte) error {
	scope := pauseAll
	switch {
	case len(args) > 4:
		return command.BadSubcommand(c.Spec, args)
	case len(args) == 3 || command.Is(args[3], "all"):
	case command.Is(args[3], "write"):
		scope = pauseWrites
	default:
		return resp.ServerError("ERR CLIENT PAUSE mode must be WRITE or ALL")
	}
	duration, err := c.ParseTimeoutMillis(args[2])
	if err != nil {
		return err
	}
	s, p := c.server, &c.server.pause
	if p.scope == pauseNothing {
		p.timer, p.postponed = s.clock.NewTimer(s.endPause), clientSet{}
	}
	p.scope, p.until = max(p.scope, scope), max(p.until, s.clock.Elapsed+duration)
	s.chooseExpiryRule()
	p.timer.Reset(p.until - s.loop.Elapsed())
	c.Reply.OK()
	return nil
}

func clientUnpause(c *client, _ [][]byte) error {
	c.server.endPause()
	c.Reply.OK()
	return nil
}
