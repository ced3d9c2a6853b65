package proxy

import (
	"context"
	"errors"
	"fmt"

	"keyway/internal/command"
	"keyway/internal/eventloop"
	"keyway/internal/fence"
	"keyway/internal/resp"
)

var (
	errFenceAhead   = errors.New("another keyway has moved this pool's keys, and this one's stored state does not show it")
	errFenceMissing = errors.New("it does not record which placement is in force")
	errKeysMoved    = errors.New("its keys were being moved without this proxy")
)

// SetFence says that the pool is held or placed as a fence number demands, so
// that shards which record that number may be used.
func (s *Server) SetFence(pool string, number uint64) {
	if shared, err := s.pool(pool); err == nil {
		shared.fence.Store(number)
	}
}

// checkFence runs off the loop, on a connection that already has its name.
// refreshed says that the stored state has been asked since the link began to dial.
func (p *poolShared) checkFence(shard *resp.Client, refreshed bool) error {
	theirs, found, err := fence.Read(shard, p.name)
	switch ours := p.fence.Load(); {
	case err != nil:
		return err
	case theirs > ours:
		return errFenceAhead
	case found || ours == 0:
		return nil
	case !refreshed:
		return errFenceMissing
	default:
		// Only to spare the next link the question.
		_ = fence.Raise(shard, p.name, ours)
		return nil
	}
}

// dialFenced is plan.dial that asks for the stored state if the shard calls for it.
func (l *link) dialFenced(attempt context.Context, plan dialPlan, shared *poolShared, server *Server) ([]eventloop.Socket, error) {
	refreshed := false
	plan.check = func(shard *resp.Client) error {
		if server.recognize != nil && plan.primaryOf != "" {
			if err := server.recognize(attempt, shared.name, plan.primaryOf, shard); err != nil {
				return err
			}
		}
		return shared.checkFence(shard, refreshed)
	}
	sockets, err := plan.dial(attempt)
	if !errors.Is(err, errFenceAhead) && !errors.Is(err, errFenceMissing) {
		return sockets, err
	}
	l.loop.Post(func() { l.suspect = l.suspect || attempt.Err() == nil })
	ctx, cancel := context.WithTimeout(attempt, plan.timeout)
	defer cancel()
	if refreshErr := server.refresh(ctx, shared.name); refreshErr != nil {
		return nil, fmt.Errorf("%w; asking for the stored state: %w", err, refreshErr)
	}
	refreshed = true
	return plan.dial(attempt)
}

// mayBeMisrouted reports whether a move may have gone ahead without waiting for the backlog.
func (l *link) mayBeMisrouted() bool {
	return l.suspect || l.resumed && l.head != nil && l.head.started <= l.shard.pool.lastHeldAt
}

// backlogStillBelongs reports whether the requests that wait for a connection
// would take this link if they were dispatched now.
func (l *link) backlogStillBelongs() bool {
	p := l.shard.pool
	var parser resp.RequestParser
	for rest := l.unanswered(); len(rest) > 0; {
		args, size, _ := parser.Parse(rest, nil)
		rest = rest[size:]
		spec, err := command.Resolve(args)
		if err != nil || coversKeyspace(spec) {
			return false
		}
		for index := range spec.Keys(args) {
			if p.owner(args[index]) != l.shard || p.hold != nil && p.hold.moving(args[index]) {
				return false
			}
		}
	}
	return true
}
