package control

import (
	"context"
	"errors"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"

	"keyway/conf"
	"keyway/internal/control/claimant"
	"keyway/internal/control/state"
	"keyway/internal/process/handover"
	"keyway/internal/shard/fence"
	"keyway/proxy"
)

// PeersPath is the admin route at which a pool's proxies connect to each other.
const PeersPath = "/api/v1/peers"

// PeersProtocol is what such a connection is upgraded to.
var PeersProtocol = "keyway-claims/" + strconv.Itoa(proxy.PeerProtocol)

func (p *Pool) newClaimant() *claimant.Claimant {
	plane := p.plane
	nextName := func() string { return fence.ClaimantName(plane.id, plane.claimants.Add(1)) }
	return claimant.New(claimant.Pool{
		State: p.state, Logger: p.logger, Fleet: plane.fleet, NextName: nextName,
		Self:   state.Claimant{Name: nextName(), Admin: plane.admin, AdminTLS: plane.config.AdminTLS != nil},
		Served: p.Config, SharedWith: p.SharedWith, Use: p.labels.use, Dial: p.dialPeer, ObeyHold: p.obeyHold,
	})
}

func (p *Pool) dialPeer(ctx context.Context, peer state.Claimant) (net.Conn, error) {
	client := p.plane.peers.Client(state.Member{Admin: peer.Admin, AdminTLS: peer.AdminTLS})
	client.Token = "" // Only its key lets a proxy in.
	return client.Upgrade(ctx, url.URL{Path: PeersPath, RawQuery: url.Values{"pool": {p.Name()}}.Encode()}, PeersProtocol)
}

func (p *Pool) obeyHold(ctx context.Context) error {
	view, err := p.state.Read(ctx)
	if err != nil || !holds(view.Record) {
		return err
	}
	return p.applyView(ctx)
}

// Claimant is the proxy's place in the pool's claims, or nil if the pool keeps no record and so makes none.
func (p *Pool) Claimant() *claimant.Claimant { return p.claimant }

// Transactions describes the pool's transactions across shards, as this proxy sees them.
func (p *Pool) Transactions() claimant.Status {
	switch {
	case p.claimant != nil:
		return p.claimant.Status()
	case p.settings().IsCluster():
		return claimant.Status{Obstacle: "the pool is a Redis Cluster", Off: true}
	}
	return claimant.Status{Obstacle: "the pool comes from a twemproxy file", Off: true}
}

// AwaitJoined reports whether, before ctx ends, the pool's other proxies know this one and it has stopped keeping commands back.
func (p *Pool) AwaitJoined(ctx context.Context) bool {
	return p.claimant == nil || p.claimant.AwaitJoined(ctx) == nil
}

func (p *Pool) primaryOf(shard string) conf.Address { return p.served.Load().shards[shard].Primary }

// SuccessorSockets returns what makes another process this one's peer, for its [Plane.Succeed]. The caller closes the files.
func (p *Plane) SuccessorSockets() (files map[string]*os.File, err error) {
	files = map[string]*os.File{}
	for _, pool := range p.Pools() {
		if pool.claimant == nil {
			continue
		}
		ours, theirs, err := handover.Pair()
		if err != nil {
			return files, err
		}
		files[pool.claimant.Expect(ours)+" "+pool.Name()] = theirs
	}
	return files, nil
}

// Succeed takes a predecessor's sockets, before [Plane.Start]. A release without claims passes
// none, and then this process makes none until handedOver is called. The caller closes the files.
func (p *Plane) Succeed(files map[string]*os.File) (handedOver func(), err error) {
	for key, file := range files {
		name, poolName, _ := strings.Cut(key, " ")
		if pool, _ := p.Pool(poolName); pool != nil && pool.claimant != nil {
			socket, failure := net.FileConn(file)
			if err = errors.Join(err, failure); failure == nil {
				pool.claimant.Succeed(name, socket)
			}
		}
	}
	setOlder := func(present bool) {
		for _, pool := range p.Pools() {
			if pool.claimant != nil {
				pool.claimant.SetOlderPredecessor(present)
			}
		}
	}
	setOlder(len(files) == 0)
	return func() { setOlder(false) }, err
}
