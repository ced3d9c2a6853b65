package admin

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"sort"
	"strconv"
	"sync"
	"time"

	"keyway/internal/control"
	"keyway/proxy"
)

const (
	sampleInterval = time.Second
	maxSamples     = 900
)

// sample is this proxy's traffic since the sample before.
type sample struct {
	UnixMilliseconds int64   `json:"unix_ms"`
	Requests         float64 `json:"requests_per_second"`
	Errors           float64 `json:"errors_per_second"`
	// The latencies are left out if nothing was answered.
	Median float64 `json:"p50_seconds,omitempty"`
	P99    float64 `json:"p99_seconds,omitempty"`
}

type sampleList struct {
	Samples []sample `json:"samples"`
}

// timeline is one pool's samples, oldest first, and the counters that the next starts from.
type timeline struct {
	samples []sample
	counted proxy.Traffic
	at      time.Time
}

func (t *timeline) add(now time.Time, counted proxy.Traffic) {
	if !t.at.IsZero() {
		var answered proxy.Traffic
		for bucket := range answered.Latency {
			answered.Latency[bucket] = counted.Latency[bucket] - t.counted.Latency[bucket]
		}
		seconds := now.Sub(t.at).Seconds()
		t.samples = append(t.samples[max(0, len(t.samples)-maxSamples+1):], sample{
			UnixMilliseconds: now.UnixMilli(),
			Requests:         float64(counted.Requests-t.counted.Requests) / seconds,
			Errors:           float64(counted.Errors-t.counted.Errors) / seconds,
			Median:           quantileSeconds(&answered, 0.5),
			P99:              quantileSeconds(&answered, 0.99),
		})
	}
	t.counted, t.at = counted, now
}

func (t *timeline) after(unixMilliseconds int64) []sample {
	first := sort.Search(len(t.samples), func(i int) bool { return t.samples[i].UnixMilliseconds > unixMilliseconds })
	return append([]sample{}, t.samples[first:]...)
}

// quantileSeconds supposes that a bucket's latencies are spread evenly over it. It is 0 without any.
func quantileSeconds(traffic *proxy.Traffic, quantile float64) float64 {
	rank, lower := quantile*float64(traffic.Answered()), 0.0
	for bucket, count := range traffic.Latency {
		upper := proxy.LatencyBound(bucket).Seconds()
		if count > 0 && rank <= float64(count) {
			return lower + (upper-lower)*rank/float64(count)
		}
		rank, lower = rank-float64(count), upper
	}
	return 0
}

// history samples whether or not anybody watches, since the console is opened after the trouble has begun.
type history struct {
	service *Service
	mutex   sync.Mutex
	pools   map[*control.Pool]timeline
}

func (s *Service) startHistory() *history {
	h := &history{service: s, pools: map[*control.Pool]timeline{}}
	go func() {
		ticker := time.NewTicker(sampleInterval)
		defer ticker.Stop()
		for {
			h.sampleAll()
			select {
			case <-s.Stopping:
				return
			case <-ticker.C:
			}
		}
	}()
	return h
}

// sampleAll also forgets the pools that a reload has removed.
func (h *history) sampleAll() {
	served := map[*control.Pool]bool{}
	for _, pool := range h.service.Control.Pools() {
		counted, ok := h.service.Proxy.Traffic(pool.Name())
		if served[pool] = ok; ok {
			h.add(pool, counted)
		}
	}
	h.mutex.Lock()
	defer h.mutex.Unlock()
	maps.DeleteFunc(h.pools, func(pool *control.Pool, _ timeline) bool { return !served[pool] })
}

func (h *history) add(pool *control.Pool, counted proxy.Traffic) {
	h.mutex.Lock()
	defer h.mutex.Unlock()
	line := h.pools[pool]
	line.add(time.Now(), counted)
	h.pools[pool] = line
}

func (h *history) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	pool, err := h.service.Control.Pool(r.FormValue("pool"))
	if err != nil {
		refuse(w, http.StatusNotFound, err.Error())
		return
	}
	after, err := strconv.ParseInt(cmp.Or(r.FormValue("after"), "0"), 10, 64)
	if err != nil {
		refuse(w, http.StatusBadRequest, fmt.Sprintf("after %q is not a Unix time in milliseconds", r.FormValue("after")))
		return
	}
	h.mutex.Lock()
	line := h.pools[pool]
	samples := line.after(after)
	h.mutex.Unlock()
	respond(w, http.StatusOK, sampleList{samples})
}
