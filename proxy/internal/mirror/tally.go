package mirror

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"keyway/hotkey"
	"keyway/internal/redis/resp"
)

const (
	maxSamples        = 64
	maxSampleKeyBytes = 128
	maxErrorCodeBytes = 16
)

// Sample is a command that the two pools answered differently.
type Sample struct {
	Time    time.Time `json:"time"`
	Command string    `json:"command"`
	// Key is the start of the command's first key.
	Key hotkey.Name `json:"key"`
	// Reply and MirrorReply give the replies' types and sizes, and never a value.
	Reply       string `json:"reply"`
	MirrorReply string `json:"mirror_reply"`
}

// Outcome is what has become of a command.
type Outcome uint8

// The outcomes, which docs/mirroring.md explains.
const (
	Matched Outcome = iota
	Differed
	Uncompared
	Failed
	Dropped
	Unapplied
	Blocking
	OtherDatabase
	Keyless
	PartlyShared
	SameShards
	outcomes
)

func (o Outcome) String() string {
	return [outcomes]string{
		"matched", "differed", "uncompared", "failed", "dropped", "skipped_unapplied", "skipped_blocking",
		"skipped_database", "skipped_keyless", "skipped_partly_shared", "skipped_same_shards",
	}[o]
}

// Tally counts outcomes, and keeps the latest differences. Any goroutine may use it.
type Tally struct {
	counts [outcomes]atomic.Uint64

	mutex   sync.Mutex
	samples []Sample
}

// Count takes no lock, so that the loops may call it.
func (t *Tally) Count(outcome Outcome, commands int) {
	t.counts[outcome].Add(uint64(commands))
}

func (t *Tally) differs(copied Copy, want, got resp.Value) {
	args := copied.Args()
	key := args[copied.Spec.KeyIndexes(nil, args)[0]]
	sample := Sample{
		Time: time.Now(), Command: copied.Spec.Title(), Key: hotkey.Name(key[:min(len(key), maxSampleKeyBytes)]),
		Reply: outline(want), MirrorReply: outline(got),
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	if len(t.samples) == maxSamples {
		t.samples = slices.Delete(t.samples, 0, 1)
	}
	t.samples = append(t.samples, sample)
	t.Count(Differed, 1)
}

// counted returns the commands by the name of their outcome.
func (t *Tally) counted() map[string]uint64 {
	counts := map[string]uint64{}
	for outcome := range outcomes {
		counts[outcome.String()] = t.counts[outcome].Load()
	}
	return counts
}

// Samples returns the latest differences, oldest first.
func (t *Tally) Samples() []Sample {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return slices.Clone(t.samples)
}
