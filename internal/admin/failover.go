package admin

import (
	"context"
	"net/http"

	"keyway/internal/control"
)

const (
	switchoverPath    = "/api/v1/switchover"
	addReplicaPath    = "/api/v1/replica/add"
	removeReplicaPath = "/api/v1/replica/remove"
	freezePath        = "/api/v1/failover/freeze"
	promotePath       = "/api/v1/failover/promote"
)

func (s *Service) failoverRoutes(mux *http.ServeMux) {
	handle(mux, switchoverPath, s.serverJob((*control.Pool).Switchover))
	handle(mux, addReplicaPath, s.serverJob((*control.Pool).AddReplica))
	handle(mux, removeReplicaPath, s.removeReplica)
	handle(mux, freezePath, s.freeze)
	handle(mux, promotePath, s.promote)
}

// ServerRequest names a shard, and one of its servers.
type ServerRequest struct {
	Pool    string `json:"pool"`
	Shard   string `json:"shard"`
	Address string `json:"address,omitempty"`
}

// Switchover starts a planned change of primary, to the best replica if no address is given.
func (c Client) Switchover(ctx context.Context, request ServerRequest) (Started, error) {
	return post[Started](ctx, c, switchoverPath, request)
}

// AddReplica starts attaching a server.
func (c Client) AddReplica(ctx context.Context, request ServerRequest) (Started, error) {
	return post[Started](ctx, c, addReplicaPath, request)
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

// RemoveReplica takes a replica from its shard.
func (c Client) RemoveReplica(ctx context.Context, request ServerRequest) (Removal, error) {
	return post[Removal](ctx, c, removeReplicaPath, request)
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

// Freeze stops or allows automatic failover, on every proxy.
func (c Client) Freeze(ctx context.Context, request Freeze) (Freeze, error) {
	return post[Freeze](ctx, c, freezePath, request)
}

func (s *Service) freeze(ctx context.Context, request Freeze) (Freeze, error) {
	pool, err := s.Control.Pool(request.Pool)
	if err != nil {
		return request, err
	}
	return Freeze{pool.Name(), request.Frozen}, pool.Freeze(ctx, request.Frozen)
}
