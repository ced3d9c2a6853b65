package proxy

import (
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/resp"
)

const (
	maxMirrorSamples  = 64
	maxSampleKeyBytes = 128
	maxErrorCodeBytes = 16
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
type MirrorSample struct {
	Time    time.Time `json:"time"`
	Command string    `json:"command"`
	// Key is the start of the command's first key.
	Key hotkey.Name `json:"key"`
	// Reply and MirrorReply give the replies' types and sizes, and never a value.
	Reply       string `json:"reply"`
	MirrorReply string `json:"mirror_reply"`
}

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
	for outcome := range mirrorOutcomes {
		report.Outcomes[outcome.String()] = f.counts[outcome].Load()
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	report.Problem, report.Samples = f.problem, append(report.Samples, f.samples...)
	return report, nil
}

type mirrorOutcome uint8

const (
	mirrorMatched mirrorOutcome = iota
	mirrorDiffered
	mirrorUncompared
	mirrorFailed
	mirrorDropped
	mirrorUnapplied
	mirrorBlocking
	mirrorOtherDatabase
	mirrorKeyless
	mirrorPartlyShared
	mirrorSameShards
	mirrorOutcomes
)

func (o mirrorOutcome) String() string {
	return [mirrorOutcomes]string{
		"matched", "differed", "uncompared", "failed", "dropped", "skipped_unapplied", "skipped_blocking",
		"skipped_database", "skipped_keyless", "skipped_partly_shared", "skipped_same_shards",
	}[o]
}

// mirrorTally is what a feed has to report. Loops touch only the counts.
type mirrorTally struct {
	counts [mirrorOutcomes]atomic.Uint64

	mutex   sync.Mutex
	samples []MirrorSample
	problem string
	// loggedAt keeps a problem whose text keeps changing to one line per logInterval.
	loggedAt time.Time
}

func (t *mirrorTally) count(outcome mirrorOutcome, commands int) {
	t.counts[outcome].Add(uint64(commands))
}

func (t *mirrorTally) differs(copied copiedCommand, want, got resp.Value) {
	args := copied.args()
	key := args[copied.spec.KeyIndexes(nil, args)[0]]
	sample := MirrorSample{
		Time: time.Now(), Command: copied.spec.Title(), Key: hotkey.Name(key[:min(len(key), maxSampleKeyBytes)]),
		Reply: outline(want), MirrorReply: outline(got),
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if len(t.samples) == maxMirrorSamples {
		t.samples = slices.Delete(t.samples, 0, 1)
	}
	t.samples = append(t.samples, sample)
	t.count(mirrorDiffered, 1)
}

// report sets the mirror's problem, or with nil ends it.
func (t *mirrorTally) report(logger *slog.Logger, problem error) {
	text := ""
	if problem != nil {
		text = problem.Error()
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if text != "" && text != t.problem && time.Since(t.loggedAt) >= logInterval {
		t.loggedAt = time.Now()
		logger.Warn("the mirror has a problem", "problem", text)
	}
	t.problem = text
}
