package proxy

import (
	"log/slog"
	"sync"
	"time"

	"keyway/conf"
	"keyway/proxy/internal/mirror"
)

// MirrorReport says what has become of the commands that this proxy was to mirror,
// since the pool got its present mirror.
type MirrorReport struct {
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
	Samples []MirrorSample `json:"samples"`
}

// MirrorSample is a command that the two pools answered differently.
type MirrorSample = mirror.Sample

// Mirror describes a pool's mirror.
func (s *Server) Mirror(pool string) (MirrorReport, error) {
	shared, err := s.pool(pool)
	if err != nil {
		return MirrorReport{}, err
	}
	policy := shared.latest.Load()
	settings, f := policy.config.Mirror, policy.mirrorFeed
	report := MirrorReport{Pool: settings.Pool, Share: settings.Share, Commands: settings.Commands, Outcomes: map[string]uint64{}, Samples: []MirrorSample{}}
	if f == nil {
		return report, nil
	}
	report.QueuedBytes = f.queuedBytes.Load()
	report.Outcomes, report.Samples = f.tally.Counts(), append(report.Samples, f.tally.Samples()...)
	f.problem.mutex.Lock()
	defer f.problem.mutex.Unlock()
	report.Problem = f.problem.text
	return report, nil
}

// mirrorProblem is why a feed's commands wait, or why its writes are not mirrored.
type mirrorProblem struct {
	mutex sync.Mutex
	text  string
	// loggedAt keeps a problem whose text keeps changing to one line per logInterval.
	loggedAt time.Time
}

// report sets the mirror's problem, or with nil ends it.
func (p *mirrorProblem) report(logger *slog.Logger, problem error) {
	text := ""
	if problem != nil {
		text = problem.Error()
	}
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if text != "" && text != p.text && time.Since(p.loggedAt) >= logInterval {
		p.loggedAt = time.Now()
		logger.Warn("the mirror has a problem", "problem", text)
	}
	p.text = text
}
