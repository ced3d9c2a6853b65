package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"

	"keyway/internal/control"
	"keyway/internal/control/claimant"
	"keyway/internal/control/state"
	"keyway/proxy"
	"keyway/router"
)

const (
	trafficPath = "/api/v1/traffic"
	loadPath    = "/api/v1/load"
	peerTimeout = 2 * time.Second
)

func (s *Service) fleetRoutes(mux *http.ServeMux) {
	servePool(s, mux, trafficPath, s.traffic)
	servePool(s, mux, loadPath, s.load)
	compareRoute.handle(mux, s.answerComparison)
}

var errAdminOff = errors.New("its admin server is off")

// explainSilence replaces advice that is meant for a subcommand's user.
func explainSilence(member state.Member, err error) error {
	if errors.Is(err, ErrUnreachable) {
		return fmt.Errorf("no answer from %s, which it advertises", member.Admin)
	}
	return err
}

// answer is one proxy's reply, or why there is none.
type answer[Reply any] struct {
	state.Member
	reply Reply
	err   error
}

// askFleet gathers the replies to a [servePool] route from every proxy of a pool, the elected one first.
func askFleet[Reply any](ctx context.Context, s *Service, pool *control.Pool, path string, own func(*control.Pool) Reply) []answer[Reply] {
	members := pool.Members()
	if !slices.ContainsFunc(members, func(member state.Member) bool { return member.ID == s.Control.ID() }) {
		members = append(slices.Clone(members), state.Member{ID: s.Control.ID()}) // etcd is away.
	}
	answers := make([]answer[Reply], len(members))
	var asking sync.WaitGroup
	for i, member := range members {
		a := &answers[i]
		switch a.Member = member; {
		case member.ID == s.Control.ID():
			a.reply = own(pool)
		case member.Admin == "":
			a.err = errAdminOff
		default:
			asking.Go(func() {
				a.reply, a.err = get[Reply](ctx, s.peer(member, peerTimeout), path, url.Values{"pool": {pool.Name()}})
				a.err = explainSilence(member, a.err)
			})
		}
	}
	asking.Wait()
	return answers
}

// Counts are since a proxy started.
type Counts struct {
	Requests uint64 `json:"requests"`
	Errors   uint64 `json:"errors"`
}

func (c *Counts) add(other Counts) {
	c.Requests, c.Errors = c.Requests+other.Requests, c.Errors+other.Errors
}

// traffic is one proxy's share of a pool's status.
type traffic struct {
	Epoch   uint64 `json:"epoch"`
	Clients int64  `json:"clients"`
	Counts
	Shards       map[string]Counts `json:"shards"`
	Transactions claimant.Status   `json:"transactions"`
}

// ownStats are empty if a reload has just removed the pool.
func (s *Service) ownStats(pool *control.Pool) proxy.PoolStats {
	for _, stats := range s.Proxy.Stats().Pools {
		if stats.Name == pool.Name() {
			return stats
		}
	}
	return proxy.PoolStats{}
}

func (s *Service) traffic(pool *control.Pool) traffic {
	stats := s.ownStats(pool)
	own := traffic{Epoch: stats.Epoch, Clients: stats.Clients, Shards: map[string]Counts{}, Transactions: pool.Transactions()}
	for _, command := range stats.Commands {
		own.add(Counts{command.Requests, command.Errors})
	}
	for _, shard := range stats.Shards {
		own.Shards[shard.Name] = Counts{shard.Requests, shard.Errors}
	}
	return own
}

// partitionLoad is one proxy's recent requests a second, by partition.
type partitionLoad struct {
	Epoch      uint64    `json:"epoch"`
	Partitions []float64 `json:"partitions"`
}

func (s *Service) load(pool *control.Pool) partitionLoad {
	return partitionLoad{Epoch: pool.Placement().Epoch(), Partitions: s.Proxy.PartitionLoad(pool.Name())}
}

func (s *Service) fleetLoad(ctx context.Context, pool *control.Pool, placement *router.Placement) ([]float64, error) {
	total := make([]float64, placement.Partitions())
	for _, a := range askFleet(ctx, s, pool, loadPath, s.load) {
		switch {
		case a.err != nil:
			return nil, fmt.Errorf("the load of proxy %s is unknown: %w", a.ID, a.err)
		case a.reply.Epoch != placement.Epoch() || len(a.reply.Partitions) > len(total):
			return nil, fmt.Errorf("proxy %s serves epoch %d, not %d; try again", a.ID, a.reply.Epoch, placement.Epoch())
		}
		for partition, requests := range a.reply.Partitions {
			total[partition] += requests
		}
	}
	if slices.Max(total) == 0 {
		return nil, errors.New("no load has been measured; that takes traffic, and balance or the hot-key mode other than off")
	}
	return total, nil
}
