package admin

import (
	"context"
	"net/http"

	"keyway/internal/control"
)

func (s *Service) failoverRoutes(mux *http.ServeMux) {
	SwitchoverRoute.handle(mux, s.serverJob((*control.Pool).Switchover))
	AddReplicaRoute.handle(mux, s.serverJob((*control.Pool).AddReplica))
	RemoveReplicaRoute.handle(mux, s.removeReplica)
	FreezeRoute.handle(mux, s.freeze)
	PromoteRoute.handle(mux, s.promote)
}

// ServerRequest names a shard, and one of its servers.
type ServerRequest struct {
	Pool    string `json:"pool"`
	Shard   string `json:"shard"`
	Address string `json:"address,omitempty"`
}

func (s *Service) serverJob(start func(*control.Pool, context.Context, string, string) (uint64, error)) func(context.Context, ServerRequest) (Started, error) {
	return func(ctx context.Context, request ServerRequest) (Started, error) {
		return s.onPool(request.Pool, func(pool *control.Pool) (uint64, error) { return start(pool, ctx, request.Shard, request.Address) })
	}
}

// Removal says whether a removed replica has been told to stop following.
type Removal struct {
	Detached bool `json:"detached"`
}

func (s *Service) removeReplica(ctx context.Context, request ServerRequest) (removal Removal, err error) {
	pool, err := s.Control.Pool(request.Pool)
	if err == nil {
		removal.Detached, err = pool.RemoveReplica(ctx, request.Shard, request.Address)
	}
	return removal, err
}

// Freeze is whether a pool's proxies may change roles unasked.
type Freeze struct {
	Pool   string `json:"pool"`
	Frozen bool   `json:"frozen"`
}

func (s *Service) freeze(ctx context.Context, request Freeze) (Freeze, error) {
	pool, err := s.Control.Pool(request.Pool)
	if err != nil {
		return request, err
	}
	return Freeze{pool.Name(), request.Frozen}, pool.Freeze(ctx, request.Frozen)
}
