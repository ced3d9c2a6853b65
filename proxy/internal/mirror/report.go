package mirror

import (
	"log/slog"
	"sync"
	"time"

	"keyway/conf"
	"keyway/proxy/internal/pool"
)

// Report says what has become of the commands that this proxy was to mirror,
// since the pool got its present mirror.
type Report struct {
	// Pool is the mirror, or empty if there is none.
	Pool     string              `json:"mirror"`
	Share    float64             `json:"share"`
	Commands conf.MirrorCommands `json:"commands"`
	// Problem says why commands wait, or why writes are not mirrored.
	Problem     string `json:"problem,omitempty"`
	QueuedBytes int64  `json:"queued_bytes"`
	// Outcomes counts each command once, under the names in docs/mirroring.md.
	Outcomes map[string]uint64 `json:"outcomes"`
	// Samples are the latest differences, oldest first.
	Samples []Sample `json:"samples"`
}

// Report describes a feed, which is nil for a pool without a mirror.
func (f *Feed) Report(settings conf.Mirror) Report {
	report := Report{Pool: settings.Pool, Share: settings.Share, Commands: settings.Commands, Outcomes: map[string]uint64{}, Samples: []Sample{}}
	if f == nil {
		return report
	}
	report.QueuedBytes = f.queuedBytes.Load()
	report.Outcomes, report.Samples = f.tally.counted(), append(report.Samples, f.tally.Samples()...)
	f.problem.mutex.Lock()
	defer f.problem.mutex.Unlock()
	report.Problem = f.problem.text
	return report
}

// problem is why a feed's commands wait, or why its writes are not mirrored.
type problem struct {
	mutex sync.Mutex
	text  string
	// loggedAt keeps a problem whose text keeps changing to one line per pool.LogInterval.
	loggedAt time.Time
}

// report sets the mirror's problem, or with nil ends it.
func (p *problem) report(logger *slog.Logger, err error) {
	text := ""
	if err != nil {
		text = err.Error()
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if text != "" && text != p.text && time.Since(p.loggedAt) >= pool.LogInterval {
		p.loggedAt = time.Now()
		logger.Warn("the mirror has a problem", "problem", text)
	}
	p.text = text
}
