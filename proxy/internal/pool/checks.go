package pool

import (
	"context"
	"errors"
	"fmt"

	"keyway/internal/eventloop"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
)

var (
	errFenceAhead   = errors.New("another keyway has moved this pool's keys, and this one's stored state does not show it")
	errFenceMissing = errors.New("it does not record which placement is in force")
	errNotPrimary   = errors.New("its primary has become a replica")
	errRestarted    = errors.New("its primary has restarted, and may have lost writes")
)

// checkFence runs off the loop, on a connection that already has its name.
// refreshed says that the stored state has been asked since the link began to dial.
func (p *Shared) checkFence(shard *resp.Client, refreshed bool) error {
	theirs, found, err := fence.Read(shard, p.Name)
	switch ours := p.Fence.Load(); {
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
		_ = fence.Raise(shard, p.Name, ours)
		return nil
	}
}

// dialFenced is plan.dial, for a shard's primary, that asks for the stored state if the shard calls for it.
func (p *Shared) dialFenced(attempt context.Context, shardName string, plan dialPlan, outdated func()) ([]eventloop.Socket, error) {
	refreshed := false
	plan.check = func(shard *resp.Client) error {
		if recognize := p.Process.Recognize; recognize != nil {
			if err := recognize(attempt, p.Name, shardName, shard); err != nil {
				return err
			}
		}
		return p.checkFence(shard, refreshed)
	}
	sockets, err := plan.dial(attempt)
	if !errors.Is(err, errFenceAhead) && !errors.Is(err, errFenceMissing) {
		return sockets, err
	}
	outdated()
	ctx, cancel := context.WithTimeout(attempt, plan.timeout)
	defer cancel()
	if refreshErr := p.Process.Refresh(ctx, p.Name); refreshErr != nil {
		return nil, fmt.Errorf("%w; asking for the stored state: %w", err, refreshErr)
	}
	refreshed = true
	return plan.dial(attempt)
}

// checkPrimary passes a server that has ROLE disabled, unless it must be a certain process.
func checkPrimary(server *resp.Client, runID string) error {
	if runID != "" {
		info, err := server.Do("INFO", "server")
		if err != nil {
			return fmt.Errorf("INFO failed: %w", err)
		}
		if resp.InfoFields(info.String())["run_id"] != runID {
			return errRestarted
		}
	}
	role, err := server.Do("ROLE")
	if role.At(0).String() == "slave" {
		return errNotPrimary
	}
	if role.Err() != nil && !resp.IsBusy(err) {
		return nil
	}
	return err
}
