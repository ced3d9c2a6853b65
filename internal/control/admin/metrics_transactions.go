package admin

import (
	"github.com/prometheus/client_golang/prometheus"

	"keyway/internal/control/claimant"
	"keyway/proxy"
)

func (s series) transactions(stats *proxy.PoolStats) {
	counts := stats.Transactions
	for outcome, count := range map[string]uint64{"committed": counts.Committed, "refused": counts.Refused, "in_doubt": counts.InDoubt} {
		s.with("", "outcome", outcome).counter("transactions_total", "Transactions and writes across shards, by what their clients were told.", count)
	}
	s.counter("transactions_completed_late_total", "Batches of them whose part a shard got only after a failure.", counts.Completed)
	s.counter("transactions_recovered_total", "Batches of them that a dead proxy had begun, and this one has completed.", counts.Recovered)
	s.counter("claims_total", "Claims that this proxy has asked for.", counts.Claims)
	s.seconds("claim_wait_seconds_total", "Time for which it has waited for them.", prometheus.CounterValue, counts.ClaimWait)
	s.counter("commands_delayed_by_claims_total", "Times that another command has waited for claimed keys.", counts.CommandWaits)
}

func (s series) claimant(status claimant.Status) {
	s.flag("transactions_unavailable", "Whether the pool should run transactions across shards, and cannot.", status.Obstacle != "" && !status.Off)
	s.gauge("transactions_unfinished", "Batches of transactions that wait for a shard.", int64(len(status.Unfinished)))
	s.gauge("peers_disconnected", "Other proxies of the pool that this one does not hear.", int64(len(status.Disconnected)))
	s.gauge("peers_recovering", "Dead proxies whose recovery is not complete.", int64(len(status.Dead)))
}
