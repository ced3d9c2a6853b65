package control

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"keyway/internal/control/balance"
	"keyway/internal/control/balancer"
	"keyway/internal/control/planning"
	"keyway/internal/control/state"
	"keyway/internal/load"
)

// BalanceLoadPath is the admin route at which a proxy tells the elected one its load.
const BalanceLoadPath = "/api/v1/balance/load"

const loadTimeout = 2 * time.Second

func (p *Pool) newBalancer() *balancer.Balancer {
	return balancer.New(balancer.Pool{
		State: p.state, Logger: p.logger, Served: p.Served, Leads: p.Leads, Load: p.loadOf,
		Move: func(ctx context.Context, plan *balance.Plan, note func(*state.Record) error) error {
			change := planning.Change{Rebalance: &planning.Rebalance{Advised: true, Plan: plan}}
			change.BytesPerSecond = balance.BytesPerSecond
			_, _, err := p.move(ctx, change, nil, note)
			return err
		},
	})
}

func (p *Pool) loadOf(ctx context.Context, member state.Member, detailed bool) (report load.Report, err error) {
	switch {
	case member.ID == p.plane.id:
		return p.plane.proxy.Load(p.Name(), detailed)
	case member.Admin == "":
		return report, errors.New("its admin server is off")
	}
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	query := url.Values{"pool": {p.Name()}, "detailed": {strconv.FormatBool(detailed)}}
	err = p.plane.peers.Client(member).Call(ctx, http.MethodGet, url.URL{Path: BalanceLoadPath, RawQuery: query.Encode()}, nil, &report)
	return report, err
}

// Advice is [balancer.Balancer.Advice].
func (p *Pool) Advice() *balance.Advice { return p.balancer.Advice() }

// advise gives a change that asks for the advised plan that plan, which is nil if the shards are even.
func (p *Pool) advise(ctx context.Context, change *planning.Change) error {
	if asked := change.Rebalance; asked == nil || !asked.Advised || asked.Plan != nil {
		return nil
	}
	advice, err := p.balancer.Plan(ctx)
	if err == nil && advice.Plan == nil && advice.Verdict != balance.Even {
		err = errors.New("no move is advised: " + advice.Reason)
	}
	change.Rebalance = &planning.Rebalance{By: change.Rebalance.By, Advised: true, Plan: advice.Plan}
	return err
}
