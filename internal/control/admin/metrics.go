package admin

import (
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"keyway/internal/control"
	"keyway/internal/control/failover"
	"keyway/internal/control/state"
	"keyway/proxy"
)

const metricsPath = "/metrics"

// metricRoutes name the keys of a pool that has a login only to operators.
func (s *Service) metricRoutes(mux *http.ServeMux) {
	shards := &shardCollector{control: s.Control}
	handler := func(namesKeys func(pool string) bool) http.Handler {
		registry := prometheus.NewRegistry()
		registry.MustRegister(collector{s.Proxy, namesKeys}, controlCollector{s.Control}, shards, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
		return promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	}
	forOperators := handler(func(string) bool { return true })
	forOthers := handler(func(name string) bool {
		pool, err := s.Control.Pool(name)
		return err == nil && !pool.Config().HasLogin()
	})
	mux.HandleFunc("GET "+metricsPath, func(w http.ResponseWriter, r *http.Request) {
		if callerOf(r.Context()).Operator {
			forOperators.ServeHTTP(w, r)
		} else {
			forOthers.ServeHTTP(w, r)
		}
	})
}

// collector reads the loops' plain counters at each scrape, so that the request
// path pays for no atomic operation and no label lookup.
type collector struct {
	proxy     *proxy.Server
	namesKeys func(pool string) bool
}

// Describe declares nothing: the series depend on the commands seen so far.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(out chan<- prometheus.Metric) {
	all, process := c.proxy.Stats(), series{out: out, prefix: "keyway_"}
	process.gauge("client_memory_bytes", "Memory that all clients hold together.", all.ClientBytes)
	process.gauge("client_memory_limit_bytes", "The bound on it, max_client_memory.", all.MaxClientBytes)
	for _, stats := range all.Pools {
		pool := series{out: out, prefix: "keyway_"}.with("", "pool", stats.Name)
		pool.gauge("epoch", "Epoch of the placement in use.", int64(stats.Epoch))
		pool.gauge("client_connections", "Open client connections.", stats.Clients)
		pool.counter("client_connections_accepted_total", "Client connections accepted.", stats.Accepted)
		pool.counter("client_connections_rejected_total", "Client connections refused by max_clients or max_clients_per_address.", stats.Rejected)
		pool.counter("client_connections_failed_total", "Client connections that broke, or were closed for a fault.", stats.ClientErrors)
		pool.counter("client_connections_idled_total", "Client connections closed by idle_timeout.", stats.IdleTimeouts)
		pool.counter("client_connections_evicted_total", "Client connections closed by max_client_memory.", stats.Evictions)
		pool.counter("client_connections_missed_messages_total", "Subscribers and monitors closed because they may have missed a message.", stats.MissedMessages)
		for _, usage := range stats.Limits {
			limit := pool.with("limit_", "limit", usage.Rule.Name)
			limit.counter("delayed_total", "Requests that a rate limit has made wait.", usage.Delayed)
			limit.counter("rejected_total", "Requests that a rate limit has refused.", usage.Rejected)
		}
		pool.counter("commands_denied_total", "Commands refused by a user's rules or a guard.", stats.Denied)
		pool.counter("auth_failures_total", "Wrong user names or passwords.", stats.AuthFailures)
		pool.counter("forward_errors_total", "Requests that a shard did not answer.", stats.ForwardErrors)
		report, _ := c.proxy.HotKeys(stats.Name) // It is empty if a reload has just removed the pool.
		pool.transactions(&stats)
		pool.mirror(c.proxy, stats.Name)
		pool.hotKeys(stats.HotKeys, report, c.namesKeys(stats.Name))
		for name, traffic := range stats.Commands {
			pool.with("", "command", name).traffic(&traffic, "from clients")
		}
		for i := range stats.Shards {
			stats := &stats.Shards[i]
			shard := pool.with("shard_", "shard", stats.Name)
			shard.traffic(&stats.Traffic, "to a shard")
			shard.gauge("connections", "Open connections to a shard.", stats.Links)
			shard.gauge("waiting_requests", "Requests that a shard has yet to answer.", stats.Waiting)
			shard.gauge("unsent_bytes", "Request bytes that a shard has yet to take.", stats.UnsentBytes)
			shard.counter("requests_resumed_total", "Requests that were carried over to a new connection or primary.", stats.Resumed)
			shard.counter("writes_unconfirmed_total", "Writes that failed while they waited for a replica.", stats.Unconfirmed)
			shard.counter("replica_reads_total", "Reads sent to a replica.", stats.ReplicaReads)
			shard.counter("requests_redirected_total", "Commands that came after another node of a cluster had refused them.", stats.Redirected)
			shard.counter("shed_total", "Commands refused to spare a shard that is behind.", stats.Shed)
			shard.flag("breaker_open", "Whether a shard's circuit breaker is open on any event loop.", stats.BreakerOpen)
			shard.counter("breaker_trips_total", "Times that an event loop has opened it.", stats.BreakerTrips)
			shard.counter("breaker_refusals_total", "Requests that it has failed at once.", stats.BreakerRefusals)
			shard.counter("degraded_reads_total", "Failed reads of cache keys that were answered with a miss.", stats.Degraded)
			shard.counter("timeouts_total", "Connections to a shard that were closed for a timeout.", stats.Timeouts)
			shard.counter("connections_failed_total", "Connections to a shard that broke or could not be made.", stats.LinkErrors+stats.LinkEOFs)
		}
	}
}

// controlCollector reports moves and other jobs, failovers, and the fleet.
type controlCollector struct{ control *control.Plane }

func (controlCollector) Describe(chan<- *prometheus.Desc) {}

func (c controlCollector) Collect(out chan<- prometheus.Metric) {
	for _, controlled := range c.control.Pools() {
		view, counters := controlled.View(), controlled.Counters()
		pool := series{out: out, prefix: "keyway_"}.with("", "pool", controlled.Name())
		pool.gauge("proxies", "Proxies that serve the pool.", int64(len(view.Members)))
		pool.flag("controller", "Whether this proxy is the elected one.", controlled.Leads())
		pool.flag("state_store_up", "Whether the pool's record can be read and changed.", view.Outage == nil)
		pool.gauge("stray_shards", "Shards that may hold keys which they do not own.", int64(len(view.Strays)))
		pool.flag("rollback_owed", "Whether a failed restore has left the pool without its data, and refusing writes.", view.Rollback != "" && view.Job == nil)
		pool.counter("holds_total", "Times that this proxy has kept commands back.", counters.Holds)
		pool.seconds("held_seconds_total", "Time for which it has done so.", prometheus.CounterValue, counters.Held)
		pool.seconds("longest_hold_seconds", "The longest of those holds.", prometheus.GaugeValue, counters.LongestHold)
		pool.counter("jobs_succeeded_total", "Moves and other jobs that this proxy has finished.", counters.JobsSucceeded)
		pool.counter("jobs_failed_total", "Jobs that it has ended as refused, failed or aborted.", counters.JobsFailed)
		pool.counter("move_restarts_total", "Times that it has begun a move's copy again.", counters.CopiesRestarted)
		pool.counter("cutovers_abandoned_total", "Holds that it has given up, to try again.", counters.CutoversAbandoned)
		pool.counter("links_cut_off_total", "Links that it has closed, of proxies that had not confirmed a hold.", counters.LinksCutOff)
		pool.balance(controlled.Advice())
		pool.claimant(controlled.Transactions())
		pool.losses(controlled.Placement().Shards(), view.Events)
		pool.failovers(view, counters, c.control.ID(), controlled.KeepsInSync())
		if running := runningJob(view); running != nil {
			job := pool.with("job_", "kind", running.Kind)
			job.with("", "phase", running.Phase.String()).flag("running", "The present job, by its phase.", true)
			job.gauge("keys", "Keys that the present job has copied.", running.Progress.Keys)
			job.gauge("expected_keys", "Keys that it expects to copy.", running.Progress.TotalKeys)
			job.gauge("bytes", "Bytes that it has copied.", running.Progress.Bytes)
			job.gauge("lag_bytes", "Bytes of writes that it is behind.", running.Progress.LagBytes)
		}
	}
}

// losses gives a time where a counter would miss the loss that a proxy finds as it starts.
func (s series) losses(shards []string, events []state.Event) {
	latest := map[string]int64{}
	for _, event := range events {
		if event.Kind == state.Emptied {
			latest[event.Shard] = event.Time.Unix()
		}
	}
	for _, name := range shards {
		s.with("shard_", "shard", name).gauge("emptied_timestamp_seconds", "When a shard last came back without its data, or 0.", latest[name])
	}
}

func (s series) failovers(view state.View, counters control.Counters, self string, keepsInSync bool) {
	s.flag("failover_frozen", "Whether the operator has frozen failover.", view.Switches.FailoverFrozen)
	for _, kind := range state.EventKinds() {
		s.with("", "kind", string(kind)).counter("primary_changes_total", "New primaries that this proxy has put in place.", counters.NewPrimaries[kind])
	}
	for name, group := range view.Groups {
		shard := s.with("shard_", "shard", name)
		_, voters := failover.Agreed(view.Members, state.Server{Name: name, Address: view.Addresses[name]}, 0)
		shard.flag("primary_down", "Whether this proxy takes a shard's primary for down.", slices.Contains(voters, self))
		attached := slices.DeleteFunc(slices.Clone(group.Replicas), func(r state.Replica) bool { return r.State != state.Attached })
		shard.gauge("replicas", "Replicas that a shard should have.", int64(len(group.Replicas)))
		shard.gauge("replicas_attached", "Those of them that have not been away for long.", int64(len(attached)))
		if keepsInSync {
			inSync := slices.DeleteFunc(slices.Clone(group.Replicas), func(r state.Replica) bool { return r.Sync != state.InSync })
			shard.gauge("replicas_in_sync", "Those of them that have every acknowledged write. With none, the shard runs alone.", int64(len(inSync)))
		}
	}
}

func (s series) mirror(server *proxy.Server, pool string) {
	report, err := server.Mirror(pool)
	if err != nil || report.Pool == "" {
		return
	}
	s = s.with("mirror_", "mirror", report.Pool)
	s.gauge("queued_bytes", "Bytes kept for commands that the mirror has yet to answer.", report.QueuedBytes)
	s.flag("problem", "Whether the mirror's commands wait, or its writes are refused.", report.Problem != "")
	for outcome, count := range report.Outcomes {
		s.with("", "outcome", outcome).counter("commands_total", "Commands meant for the mirror, by what became of them.", count)
	}
}
