package admin

import (
	"context"
	"net/http"
	"time"

	"keyway/conf"
	"keyway/internal/control"
	"keyway/internal/control/planning"
	"keyway/router"
)

// planTimeout allows for sampling the memory of many shards.
const planTimeout = 10 * time.Minute

func (s *Service) moveRoutes(mux *http.ServeMux) {
	MoveRoute.handle(mux, s.move)
	ReplaceRoute.handle(mux, s.replace)
	RehomeRoute.handle(mux, s.rehome)
	servePool(s, mux, routesPath, listRoutes)
}

// MoveRequest asks for a change of a pool's placement.
type MoveRequest struct {
	Pool   string `json:"pool"`
	DryRun bool   `json:"dry_run,omitempty"`
	// Forwarded marks a dry run that another proxy has passed on.
	Forwarded bool `json:"forwarded,omitempty"`
	planning.Change
}

// MoveReply has the plan, and a job unless it was a dry run or there is nothing to do.
type MoveReply struct {
	Started
	Plan control.Preview `json:"plan"`
}

func (s *Service) move(ctx context.Context, request MoveRequest) (reply MoveReply, err error) {
	pool, err := s.Control.Pool(request.Pool)
	if err != nil {
		return reply, err
	}
	if reply, ok := s.previewOnElected(ctx, pool, request); ok {
		return reply, nil
	}
	load := func(placement *router.Placement) ([]float64, error) { return s.fleetLoad(ctx, pool, placement) }
	if reply.Pool = pool.Name(); request.DryRun {
		reply.Plan, err = pool.Preview(ctx, request.Change, load)
	} else {
		reply.Job, reply.Plan.Plan, err = pool.Move(ctx, request.Change, load)
	}
	return reply, err
}

// previewOnElected has a dry run made where the move would be, with that proxy's disk and
// its way to the shards. If that fails, this proxy's view is better than none.
func (s *Service) previewOnElected(ctx context.Context, pool *control.Pool, request MoveRequest) (reply MoveReply, ok bool) {
	members := pool.Members()
	if !request.DryRun || request.Forwarded || len(members) == 0 || members[0].ID == s.Control.ID() || members[0].Admin == "" {
		return reply, false
	}
	request.Pool, request.Forwarded = pool.Name(), true
	reply, err := MoveRoute.Call(ctx, s.peer(members[0], 0), request)
	return reply, err == nil
}

// ReplaceRequest puts a new server in the place of a shard's lost one.
type ReplaceRequest struct {
	Pool    string `json:"pool"`
	Shard   string `json:"shard"`
	Address string `json:"address"`
	// KeepData accepts a server that holds keys.
	KeepData bool `json:"keep_data,omitempty"`
}

func (s *Service) replace(ctx context.Context, request ReplaceRequest) (Started, error) {
	return s.onPool(request.Pool, func(pool *control.Pool) (uint64, error) {
		successor, err := conf.ParseShard(request.Shard, request.Address)
		if err != nil {
			return 0, err
		}
		return pool.Replace(ctx, successor, request.KeepData)
	})
}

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
