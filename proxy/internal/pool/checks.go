package pool

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"keyway/internal/eventloop"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
)

var (
	errFenceAhead   = errors.New("another keyway has moved this pool's keys, and this one's stored state does not show it")
	errFenceMissing = errors.New("it does not record which placement is in force")
	errEvicted      = errors.New("the pool's other proxies have taken this one for dead, and it is joining them again")
	errNotPrimary   = errors.New("its primary has become a replica")
	errRestarted    = errors.New("its primary has restarted, and may have lost writes")
)

// Claimant is the name under which a proxy takes part in a pool's claims, and opens its links.
type Claimant struct {
	Name string
	// Evicted is closed once a shard has turned that name away.
	Evicted     <-chan struct{}
	noteEvicted func()
}

// NewClaimant returns one that has not been evicted.
func NewClaimant(name string) *Claimant {
	evicted := make(chan struct{})
	return &Claimant{Name: name, Evicted: evicted, noteEvicted: sync.OnceFunc(func() { close(evicted) })}
}

// checkFence runs off the loop, on a connection that already has its name.
// refreshed says that the stored state has been asked since the link began to dial.
func (p *Shared) checkFence(shard *resp.Client, claimant *Claimant, refreshed bool) error {
	inspect := fence.Inspect
	if claimant != nil {
		inspect = func(shard *resp.Client) (fence.Marks, error) { return fence.InspectFor(shard, claimant.Name) }
	}
	marks, err := inspect(shard)
	theirs, found := marks.Fence(p.Name)
	switch ours := p.Fence.Load(); {
	case err != nil && !errors.Is(err, fence.ErrDenied):
		return err
	case claimant != nil && marks.Evicts(claimant.Name):
		claimant.noteEvicted()
		return errEvicted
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
		return p.checkFence(shard, plan.claimant, refreshed)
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
