package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"keyway/internal/control"
	"keyway/internal/control/roles"
	"keyway/internal/control/state"
)

// PromoteRequest asks what a promotion may lose, or with Force makes it.
type PromoteRequest struct {
	ServerRequest
	Force bool `json:"force,omitempty"`
	// FromPeer marks the request of a proxy that is without etcd.
	FromPeer bool `json:"from_peer,omitempty"`
}

// PromoteReply also names the other proxies that this one knows of, if etcd is away.
type PromoteReply struct {
	roles.Promotion
	Told   []string `json:"told,omitempty"`
	Untold []string `json:"untold,omitempty"`
}

func (s *Service) promote(ctx context.Context, request PromoteRequest) (reply PromoteReply, err error) {
	pool, err := s.Control.Pool(request.Pool)
	if err != nil {
		return reply, err
	}
	alone := pool.View().Outage != nil
	if request.FromPeer && !alone {
		return reply, errors.New("it reaches etcd, so give the command there")
	}
	if !alone || request.FromPeer {
		reply.Promotion, err = pool.Promote(ctx, request.Shard, request.Address, request.Force)
		return reply, err
	}
	// Every proxy that answers must be without etcd too, or two primaries would be in use.
	question := PromoteRequest{ServerRequest: ServerRequest{pool.Name(), request.Shard, request.Address}, FromPeer: true}
	failures := s.askPeers(ctx, pool, question, false)
	for proxy, err := range failures {
		if !errors.Is(err, ErrUnreachable) {
			return reply, fmt.Errorf("the proxy at %s objects: %w", proxy, err)
		}
	}
	if reply.Promotion, err = pool.Promote(ctx, request.Shard, request.Address, request.Force); err != nil {
		return reply, err
	}
	if request.Force {
		question.Address, question.Force = reply.To, true
		failures = s.askPeers(context.WithoutCancel(ctx), pool, question, true)
	}
	for _, peer := range pool.Members() {
		if request.Force && peer.ID != s.Control.ID() && failures[cmp.Or(peer.Admin, peer.ID)] == nil {
			reply.Told = append(reply.Told, peer.Admin)
		}
	}
	reply.Untold = slices.Sorted(maps.Keys(failures))
	return reply, nil
}

// askPeers returns the failures of the proxies last known, by address. They take turns
// if asked to, since each one's orders would cut the others' short.
func (s *Service) askPeers(ctx context.Context, pool *control.Pool, request PromoteRequest, inTurn bool) map[string]error {
	var asking sync.WaitGroup
	peers := slices.DeleteFunc(slices.Clone(pool.Members()), func(member state.Member) bool { return member.ID == s.Control.ID() })
	errs := slices.Repeat([]error{ErrUnreachable}, len(peers))
	timeout := peerTimeout + 4*pool.Config().Failover.DownAfter
	for i, peer := range peers {
		if peer.Admin != "" {
			asking.Go(func() {
				_, errs[i] = PromoteRoute.Call(ctx, s.peer(peer, timeout), request)
			})
		}
		if inTurn {
			asking.Wait()
		}
	}
	asking.Wait()
	failures := map[string]error{}
	for i, err := range errs {
		if err != nil {
			failures[cmp.Or(peers[i].Admin, peers[i].ID)] = err
		}
	}
	return failures
}
