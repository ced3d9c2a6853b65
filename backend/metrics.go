package backend

import (
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"keyway/internal/redis/command"
)

const (
	metricsTimeout = 10 * time.Second
	// metricsWriteTimeout leaves time to report a scrape that has timed out.
	metricsWriteTimeout = 2 * metricsTimeout
	metricsIdleTimeout  = 10 * metricsTimeout
	maxScrapes          = 4
)

// serveMetrics answers at /metrics, if an address is set, until stop is called.
func (s *Server) serveMetrics() (stop func()) {
	if s.metricsListener == nil {
		return func() {}
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{s}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes, Timeout: metricsTimeout}))
	server := &http.Server{Handler: routes, ReadTimeout: metricsTimeout, WriteTimeout: metricsWriteTimeout, IdleTimeout: metricsIdleTimeout}
	go func() {
		if err := server.Serve(s.metricsListener); !errors.Is(err, http.ErrServerClosed) {
			s.logger.Error("metrics are no longer served", "error", err)
		}
	}()
	return func() { server.Close() }
}

// collector asks the loop for the figures that INFO shows, so that a command
// pays nothing for metrics.
type collector struct{ server *Server }

// Describe implements [prometheus.Collector]. It declares nothing in advance.
func (collector) Describe(chan<- *prometheus.Desc) {}

// Collect implements [prometheus.Collector].
func (c collector) Collect(out chan<- prometheus.Metric) {
	taken := make(chan samples, 1)
	if c.server.loop.Post(func() { taken <- c.server.takeSamples() }) {
		for _, sample := range <-taken {
			out <- sample.metric()
		}
	}
}

// sample is a counter if its name ends in _total, and otherwise a gauge.
type sample struct {
	name, help string
	value      float64
	label      prometheus.Labels
}

func (s sample) metric() prometheus.Metric {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(s.name, "_total") {
		kind = prometheus.CounterValue
	}
	return prometheus.MustNewConstMetric(prometheus.NewDesc("keyway_backend_"+s.name, s.help, nil, s.label), kind, s.value)
}

type samples []sample

func (s *Server) takeSamples() samples {
	stats, keys := &s.stats, s.keyspace.Stats
	all := samples{
		{"connected_clients", "Open connections.", float64(len(s.clients)), nil},
		{"blocked_clients", "Clients in a blocking command.", float64(s.waiting.clients), nil},
		{"connections_total", "Connections accepted.", float64(stats.connections), nil},
		{"rejected_connections_total", "Connections refused at maxclients or by protected mode.", float64(stats.rejectedConnections), nil},
		{"received_bytes_total", "Bytes of requests.", float64(stats.inputBytes), nil},
		{"sent_bytes_total", "Bytes of replies.", float64(s.outputBytes()), nil},
		{"error_replies_total", "Replies that were errors.", float64(stats.errors.Total), nil},
		{"memory_used_bytes", "Memory of the data, which maxmemory limits.", float64(s.usedMemoryBytes()), nil},
		{"memory_max_bytes", "The maxmemory setting; 0 is no limit.", float64(s.settings.MaxMemoryBytes), nil},
		{"keyspace_hits_total", "Reads that found their key.", float64(keys.Hits), nil},
		{"keyspace_misses_total", "Reads that did not find their key.", float64(keys.Misses), nil},
		{"expired_keys_total", "Keys deleted at their deadline.", float64(keys.Expired), nil},
		{"evicted_clients_total", "Clients closed by maxmemory-clients.", float64(s.stats.evictedClients), nil},
		{"evicted_keys_total", "Keys deleted for memory.", float64(keys.Evicted), nil},
	}
	for index := range s.keyspace.Databases() {
		if db := s.keyspace.DB(index); index == 0 || db.Len() > 0 {
			label := prometheus.Labels{"db": strconv.Itoa(index)}
			all = append(all,
				sample{"keys", "Keys in a database.", float64(db.Len()), label},
				sample{"expiring_keys", "Keys that have a deadline.", float64(db.Expiring()), label})
		}
	}
	for spec := range command.All() {
		if stats := stats.commands[spec.ID]; stats != (commandStats{}) {
			label := prometheus.Labels{"command": spec.Name}
			all = append(all,
				sample{"commands_total", "Commands run.", float64(stats.calls), label},
				sample{"command_errors_total", "Commands that failed or were refused.", float64(stats.failed + stats.rejected), label},
				sample{"command_seconds_total", "Time spent running commands.", stats.time.Seconds(), label})
		}
	}
	return all
}
