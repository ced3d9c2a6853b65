package control

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"keyway/internal/control/conns"
	"keyway/internal/control/misplaced"
	"keyway/internal/control/state"
)

// RehomeOptions are the operator's choices for bringing misplaced keys to their owners.
type RehomeOptions struct {
	// Drop deletes those whose owner has a different key of the name.
	Drop                bool `json:"drop,omitempty"`
	AllowForeignWriters bool `json:"allow_foreign_writers,omitempty"`
	AllowEviction       bool `json:"allow_eviction,omitempty"`
}

// RehomePreview is what [Pool.Rehome] would do.
type RehomePreview struct {
	misplaced.Survey
	Warnings []string `json:"warnings,omitempty"`
	// Refusal is why it would fail at present.
	Refusal string `json:"refusal,omitempty"`
}

// Rehome starts a job that brings the pool's misplaced keys to their owners.
func (p *Pool) Rehome(ctx context.Context, options RehomeOptions) (job uint64, err error) {
	description := "rehome"
	if options.Drop {
		description += " --drop"
	}
	return p.Start(ctx, "rehome", description, func(ctx context.Context, task *Task) error {
		task.reportStage("checking")
		rehoming := task.rehoming(options)
		survey, err := rehoming.Survey(ctx, false)
		if err == nil {
			err = task.checkRehoming(ctx, options, survey)
		}
		if err == nil {
			err = task.sweepEarlier(ctx)
		}
		if err == nil {
			err = task.NoteCopySettings(ctx)
		}
		if err != nil {
			return err
		}
		result, err := rehoming.Run(ctx, survey)
		task.Report(state.Progress{Keys: result.Rehomed, Bytes: result.Bytes})
		task.SetSummary(summarizeRehoming(survey, result))
		return err
	})
}

func summarizeRehoming(survey misplaced.Survey, result misplaced.Result) string {
	if len(survey.Misplaced) == 0 {
		return "no key is misplaced"
	}
	summary := fmt.Sprintf("misplaced keys: %d brought to their owners", result.Rehomed)
	if result.Dropped > 0 {
		summary += fmt.Sprintf(", %d dropped", result.Dropped)
	}
	return summary
}

// PreviewRehome is [Pool.Rehome] that changes nothing.
func (p *Pool) PreviewRehome(ctx context.Context, options RehomeOptions) (preview RehomePreview, err error) {
	if _, err := p.Idle(ctx); err != nil {
		return preview, err
	}
	task := p.newDryRun(state.Job{Description: "rehome"}, nil)
	defer task.links.Close()
	if preview.Survey, err = task.rehoming(options).Survey(ctx, true); err != nil {
		return preview, err
	}
	preview.Warnings = task.shortfalls(ctx, conns.Timeout, preview.Owners)
	if err = task.checkRehoming(ctx, options, preview.Survey); err == nil && len(preview.Conflicts) > 0 && !options.Drop {
		err = misplaced.ConflictError(preview.Conflicts)
	}
	if err != nil {
		preview.Refusal = err.Error()
	}
	return preview, nil
}

func (t *Task) rehoming(options RehomeOptions) misplaced.Rehoming {
	return misplaced.Rehoming{
		Pool: t.keyspace(), SpoolDir: t.pool.plane.config.DataDir, Drop: options.Drop, AllowEviction: options.AllowEviction, Progress: t.Report,
		Secure: func(ctx context.Context, shard string, isOwner bool) (string, error) {
			if isOwner {
				profile, err := t.secureTarget(ctx, shard)
				return profile.RunID, err
			}
			profile, err := t.secure(ctx, shard, 0)
			return profile.RunID, err
		},
	}
}

func (t *Task) keyspace() misplaced.Pool {
	return misplaced.Pool{Record: t.pool.View().Record, Databases: t.pool.Databases(), Server: t.Server}
}

func (t *Task) checkRehoming(ctx context.Context, options RehomeOptions, survey misplaced.Survey) error {
	if len(survey.Misplaced) == 0 {
		return nil
	}
	if t.pool.View().Rollback != "" {
		return state.ErrRollbackOwed
	}
	if err := t.pool.refuseSharedServers(nil); err != nil {
		return err
	}
	sources, owners := slices.Sorted(maps.Keys(survey.Misplaced)), sortedSet(slices.Collect(maps.Values(survey.Owners))...)
	if err := t.checkShards(ctx, sources, owners, options.AllowForeignWriters); err != nil {
		return err
	}
	return t.rehoming(options).Check(ctx, survey)
}
