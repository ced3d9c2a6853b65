package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"keyway/internal/control"
	"keyway/internal/control/state"
)

const (
	jobPath = "/api/v1/job"
	// jobWait is how long a question about a job waits for its end, and so paces the asker.
	jobWait = 200 * time.Millisecond
)

func (s *Service) jobRoutes(mux *http.ServeMux) {
	handleGet(mux, jobPath, func(r *http.Request) (JobStatus, error) {
		return s.job(r.Context(), r.FormValue("pool"), r.FormValue("id"))
	})
	AbortRoute.handle(mux, s.abort)
}

// Started names a job, which goes on whether or not anybody follows it.
type Started struct {
	Pool string `json:"pool"`
	Job  uint64 `json:"job"`
}

// onPool has start begin or find a job of the pool with a name.
func (s *Service) onPool(name string, start func(*control.Pool) (job uint64, err error)) (Started, error) {
	pool, err := s.Control.Pool(name)
	if err != nil {
		return Started{}, err
	}
	job, err := start(pool)
	return Started{pool.Name(), job}, err
}

// RunningJob is a pool's present job.
type RunningJob struct {
	ID          uint64      `json:"id"`
	Kind        string      `json:"kind"`
	Description string      `json:"description"`
	Started     time.Time   `json:"started"`
	Phase       state.Phase `json:"phase"`
	// Owner is the ID of the proxy that runs it.
	Owner      string         `json:"owner"`
	AbortAsked bool           `json:"abort_asked"`
	Progress   state.Progress `json:"progress"`
}

// JobStatus has a job that runs, or else its outcome.
type JobStatus struct {
	Running *RunningJob    `json:"running,omitempty"`
	Outcome *state.Outcome `json:"outcome,omitempty"`
	// Outage says why the job may have to wait for etcd.
	Outage string `json:"outage,omitempty"`
}

// Job describes a job, or the pool's latest if the ID is 0. It waits a moment for it to end.
func (c Client) Job(ctx context.Context, job Started) (JobStatus, error) {
	return get[JobStatus](ctx, c, jobPath, url.Values{"pool": {job.Pool}, "id": {strconv.FormatUint(job.Job, 10)}})
}

// AbortRequest stops a pool's job.
type AbortRequest struct {
	Pool string `json:"pool"`
	// Job, unless it is 0, keeps a late request from stopping the job after the one that was meant.
	Job uint64 `json:"job,omitempty"`
}

func (s *Service) abort(ctx context.Context, request AbortRequest) (Started, error) {
	return s.onPool(request.Pool, func(pool *control.Pool) (uint64, error) { return pool.Abort(ctx, request.Job) })
}

func (s *Service) job(ctx context.Context, poolName, idText string) (status JobStatus, err error) {
	pool, err := s.Control.Pool(poolName)
	if err != nil {
		return status, err
	}
	id, err := strconv.ParseUint(idText, 10, 64)
	switch view := pool.View(); {
	case err != nil && idText != "":
		return status, fmt.Errorf("the job's id %q is not a number", idText)
	case id != 0:
	case view.Job != nil:
		id = view.Job.ID
	case len(view.Outcomes) > 0:
		id = view.Outcomes[len(view.Outcomes)-1].Job
	default:
		return status, errors.New("the pool has had no job yet")
	}
	view := pool.AwaitEnd(ctx, id, jobWait)
	status.Outage = problemOf(view.Outage)
	switch outcome, ended := view.Outcome(id); {
	case ended:
		status.Outcome = &outcome
	case view.Job != nil && view.Job.ID == id:
		status.Running = runningJob(view)
	default:
		return status, fmt.Errorf("job %d is not among the pool's latest", id)
	}
	return status, nil
}

func runningJob(view state.View) *RunningJob {
	job := view.Job
	if job == nil {
		return nil
	}
	running := &RunningJob{
		ID: job.ID, Kind: job.Kind, Description: job.Description, Started: job.Started, Phase: job.Phase, Owner: job.Owner, AbortAsked: job.AbortAsked,
	}
	for _, member := range view.Members {
		if member.ID == job.Owner && member.Progress.Job == job.ID {
			running.Progress = member.Progress
		}
	}
	return running
}

func problemOf(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
