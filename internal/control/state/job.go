package state

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"keyway/router"
)

// Job is long work on a pool's data, such as a move or a backup. A pool has one at a time.
type Job struct {
	// ID is the serial of the record that started it.
	ID          uint64    `json:"id"`
	Kind        string    `json:"kind"`
	Description string    `json:"description"`
	Started     time.Time `json:"started"`
	Phase       Phase     `json:"phase"`
	// Owner is the proxy that does the work, if any yet, and Term the serial of the
	// record that made it so. Only changes that name the present term are stored.
	Owner string `json:"owner,omitempty"`
	Term  uint64 `json:"term,omitempty"`
	// AbortAsked is the operator's wish. It has no effect once a move is committed.
	AbortAsked bool `json:"abort_asked,omitempty"`
	// Problem is why a move is being undone.
	Problem string `json:"problem,omitempty"`
	// Shard, if set, is the only one that the job's holds concern.
	Shard string `json:"shard,omitempty"`
	// WriteRefusal, if set, is the error with which every proxy answers writes.
	WriteRefusal string `json:"write_refusal,omitempty"`
	// Settings are those that the job may change for a while, and that a new owner puts
	// back. The list is replaced, never changed.
	Settings []Setting `json:"settings,omitempty"`
	// Move is nil for the jobs that leave the placement alone. It is replaced, never changed.
	Move *Move `json:"move,omitempty"`
}

// Setting is a value of CONFIG SET on a shard's primary.
type Setting struct {
	Shard     string `json:"shard"`
	Name      string `json:"name"`
	Original  string `json:"original"`
	Temporary string `json:"temporary"`
}

// Move is what another proxy needs in order to take a move over.
type Move struct {
	// To is nil once it has become the record's placement.
	To *router.Placement `json:"to,omitempty"`
	// Sources give keys, and Targets take them.
	Sources []string `json:"sources,omitempty"`
	Targets []string `json:"targets,omitempty"`
	// Outside are the move's shards that are not in the record's placement: those
	// being added before the commit, and those being removed after it.
	Outside []string `json:"outside,omitempty"`
	MoveOptions
}

// MoveOptions are the operator's choices.
type MoveOptions struct {
	// BytesPerSecond is 0 for no limit.
	BytesPerSecond int64 `json:"bytes_per_second,omitempty"`
	// CutoverLimit bounds each attempt to hold the moving keys.
	CutoverLimit        time.Duration `json:"cutover_limit_ns,omitempty"`
	AllowForeignWriters bool          `json:"allow_foreign_writers,omitempty"`
	AllowEviction       bool          `json:"allow_eviction,omitempty"`
}

// Phase is how far a job has come.
type Phase uint8

const (
	// Checking has written nothing to any shard.
	Checking Phase = iota
	// Copying fills a move's targets, while the sources own the keys. It is also
	// where the other jobs do their work.
	Copying
	// Holding keeps back the commands on a move's keys, and for another job on its shard's or all.
	Holding
	// Sweeping follows the commit, and deletes the moved keys from the sources.
	Sweeping
	// Undoing deletes the copies from the targets of a move that will not be committed.
	Undoing
)

func phaseNames() []string { return []string{"checking", "copying", "holding", "sweeping", "undoing"} }

func (p Phase) String() string { return phaseNames()[p] }

// MarshalText returns the phase's name.
func (p Phase) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText is the inverse of MarshalText.
func (p *Phase) UnmarshalText(text []byte) error {
	index := slices.Index(phaseNames(), string(text))
	if index < 0 {
		return fmt.Errorf("%q is not a phase", text)
	}
	*p = Phase(index)
	return nil
}

// Progress is what a job's owner says of its work. A total of 0 is unknown.
type Progress struct {
	Job uint64 `json:"job"`
	// Stage is for people to read.
	Stage      string `json:"stage,omitempty"`
	Keys       int64  `json:"keys"`
	TotalKeys  int64  `json:"total_keys"`
	Bytes      int64  `json:"bytes"`
	TotalBytes int64  `json:"total_bytes"`
	LagBytes   int64  `json:"lag_bytes"`
}

// Outcome is how a job ended.
type Outcome struct {
	Job         uint64    `json:"job"`
	Kind        string    `json:"kind"`
	Description string    `json:"description"`
	Started     time.Time `json:"started"`
	Ended       time.Time `json:"ended"`
	// Problem is empty if the job succeeded.
	Problem string `json:"problem,omitempty"`
	Summary string `json:"summary,omitempty"`
	// Rollback is the record's, as the job left it.
	Rollback string `json:"rollback,omitempty"`
	// Epoch is that of the placement which the job left.
	Epoch uint64 `json:"epoch"`
	Keys  int64  `json:"keys"`
	Bytes int64  `json:"bytes"`
	// Held is how long the last hold lasted, as the owner saw it.
	Held time.Duration `json:"held_ns,omitempty"`
}

// EndJob replaces the job with its outcome, whose first fields it fills in, and
// forgets the shards that are not in the placement.
func (r *Record) EndJob(outcome Outcome) {
	job := r.Job
	outcome.Job, outcome.Kind, outcome.Description, outcome.Started = job.ID, job.Kind, job.Description, job.Started
	outcome.Epoch, outcome.Rollback = r.Placement.Epoch(), r.Rollback
	r.Job, r.Outcomes = nil, lastOf(append(r.Outcomes, outcome), maxOutcomes)
	if job.Move != nil {
		r.endMove(job)
	}
	if len(r.Strays) == 0 {
		r.Former = nil
	}
}

func (r *Record) endMove(job *Job) {
	if job.Phase == Undoing {
		r.SetFormer(job.Move.To)
	}
	for _, name := range job.Move.Outside {
		if job.Phase == Sweeping {
			r.Retire(name)
		}
		delete(r.Addresses, name)
		delete(r.Groups, name)
		r.Strays = slices.DeleteFunc(r.Strays, func(stray string) bool { return stray == name })
	}
}

// Outcome finds how a job ended, if it is among the latest.
func (r Record) Outcome(job uint64) (Outcome, bool) {
	index := slices.IndexFunc(r.Outcomes, func(outcome Outcome) bool { return outcome.Job == job })
	if index < 0 {
		return Outcome{}, false
	}
	return r.Outcomes[index], true
}

// ErrRollbackOwed refuses to bring keys into a pool from which its rollback would delete them.
var ErrRollbackOwed = errors.New("a failed restore has yet to be rolled back; `keyway status` says what to do")

func (r Record) namesRollback() bool {
	return r.Rollback != "" || slices.ContainsFunc(r.Outcomes, func(o Outcome) bool { return o.Rollback != "" })
}
