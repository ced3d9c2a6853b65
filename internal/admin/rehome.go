package admin

import (
	"context"

	"keyway/internal/control"
)

// RehomeRequest asks for a pool's misplaced keys to be brought to their owners.
type RehomeRequest struct {
	Pool   string `json:"pool"`
	DryRun bool   `json:"dry_run,omitempty"`
	control.RehomeOptions
}

// RehomeReply has a job, or for a dry run the plan.
type RehomeReply struct {
	Started
	Plan control.RehomePreview `json:"plan,omitzero"`
}

func (s *Service) rehome(ctx context.Context, request RehomeRequest) (reply RehomeReply, err error) {
	reply.Started, err = s.onPool(request.Pool, func(pool *control.Pool) (job uint64, err error) {
		if !request.DryRun {
			return pool.Rehome(ctx, request.RehomeOptions)
		}
		reply.Plan, err = pool.PreviewRehome(ctx, request.RehomeOptions)
		return 0, err
	})
	return reply, err
}
