package admin

import (
	"context"
	"net/http"
	"net/url"

	"github.com/prometheus/client_golang/prometheus"

	"keyway/conf"
	"keyway/internal/control"
	"keyway/internal/control/balance"
	"keyway/internal/control/state"
	"keyway/internal/load"
)

const advicePath = "/api/v1/balance/advice"

func (s *Service) balanceRoutes(mux *http.ServeMux) {
	servePool(s, mux, advicePath, (*control.Pool).Advice)
	handleGet(mux, control.BalanceLoadPath, func(r *http.Request) (load.Report, error) {
		pool, err := s.Control.Pool(r.FormValue("pool"))
		if err != nil {
			return load.Report{}, err
		}
		return s.Proxy.Load(pool.Name(), r.FormValue("detailed") == "true")
	})
}

// BalanceStatus is what the elected proxy makes of a pool's load and memory.
type BalanceStatus struct {
	Mode conf.BalanceMode `json:"mode"`
	balance.Advice
	// Decisions are the latest, oldest first.
	Decisions []state.Decision `json:"decisions,omitempty"`
}

// balance is nil if the pool's mode is off.
func (s *Service) balance(ctx context.Context, pool *control.Pool) *BalanceStatus {
	view, mode := pool.View(), pool.Config().Balance
	if mode == conf.BalanceOff {
		return nil
	}
	status := &BalanceStatus{Mode: mode, Decisions: view.Decisions}
	advice, err := pool.Advice(), view.Outage
	if err == nil && len(view.Members) > 0 && view.Members[0].ID != s.Control.ID() {
		advice, err = s.adviceOf(ctx, pool, view.Members[0])
	}
	switch {
	case err != nil:
		status.Advice = balance.Advice{Verdict: balance.Waiting, Reason: "the elected proxy cannot be asked: " + err.Error()}
	case advice == nil:
		status.Advice = balance.Advice{Verdict: balance.Waiting, Reason: "the elected proxy has no verdict yet"}
	default:
		status.Advice = *advice
	}
	return status
}

func (s *Service) adviceOf(ctx context.Context, pool *control.Pool, member state.Member) (*balance.Advice, error) {
	if member.Admin == "" {
		return nil, errAdminOff
	}
	advice, err := get[*balance.Advice](ctx, s.peer(member, peerTimeout), advicePath, url.Values{"pool": {pool.Name()}})
	return advice, explainSilence(member, err)
}

// balance has series only on the elected proxy.
func (s series) balance(advice *balance.Advice) {
	if advice == nil {
		return
	}
	for _, verdict := range balance.Verdicts() {
		s.with("", "verdict", string(verdict)).flag("balance_verdict", "What balancing makes of the pool.", verdict == advice.Verdict)
	}
	ratio := func(name, help string, value float64) {
		s.out <- prometheus.MustNewConstMetric(s.describe(name, help), prometheus.GaugeValue, value)
	}
	if advice.Busiest > 0 {
		ratio("balance_busiest_ratio", "The load of the busiest shard, as a multiple of its share.", advice.Busiest)
	}
	if plan := advice.Plan; plan != nil {
		ratio("balance_planned_busiest_ratio", "What the advised move would make of that multiple.", plan.Busiest)
		s.gauge("balance_planned_bytes", "Bytes that the advised move would take to other shards.", plan.Bytes)
	}
}
