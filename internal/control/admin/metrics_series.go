package admin

import (
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"keyway/proxy"
)

// series emits metrics that share labels and the start of their names.
type series struct {
	out    chan<- prometheus.Metric
	prefix string
	labels prometheus.Labels
}

func (s series) with(prefix, label, value string) series {
	labels := prometheus.Labels{label: strings.ToValidUTF8(value, "\uFFFD")}
	for name, value := range s.labels {
		labels[name] = value
	}
	return series{s.out, s.prefix + prefix, labels}
}

func (s series) describe(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(s.prefix+name, help, nil, s.labels)
}

func (s series) counter(name, help string, value uint64) {
	s.out <- prometheus.MustNewConstMetric(s.describe(name, help), prometheus.CounterValue, float64(value))
}

func (s series) gauge(name, help string, value int64) {
	s.out <- prometheus.MustNewConstMetric(s.describe(name, help), prometheus.GaugeValue, float64(value))
}

func (s series) flag(name, help string, set bool) {
	var value int64
	if set {
		value = 1
	}
	s.gauge(name, help, value)
}

func (s series) seconds(name, help string, kind prometheus.ValueType, value time.Duration) {
	s.out <- prometheus.MustNewConstMetric(s.describe(name, help), kind, value.Seconds())
}

func (s series) traffic(t *proxy.Traffic, direction string) {
	s.counter("requests_total", "Requests "+direction+".", t.Requests)
	s.counter("errors_total", "Requests "+direction+" that were answered with an error.", t.Errors)
	s.counter("request_bytes_total", "Bytes of requests "+direction+".", t.RequestBytes)
	s.counter("reply_bytes_total", "Bytes of replies to requests "+direction+".", t.ReplyBytes)

	buckets := make(map[float64]uint64, proxy.LatencyBuckets)
	var atMost uint64
	for bucket, count := range t.Latency[:proxy.LatencyBuckets-1] {
		atMost += count
		buckets[proxy.LatencyBound(bucket).Seconds()] = atMost
	}
	s.out <- prometheus.MustNewConstHistogram(
		s.describe("request_duration_seconds", "Time until the proxy has the reply to a request "+direction+"."),
		t.Answered(), t.LatencySum.Seconds(), buckets)
}
