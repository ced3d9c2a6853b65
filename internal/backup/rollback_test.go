package backup

import (
	"testing"
	"time"

	"keyway/internal/control/state"
)

func TestARollbackBeginsUnaskedOnlyRightAfterItsJobWasCutOff(t *testing.T) {
	t.Parallel()
	ended := time.Unix(1e9, 0)
	end := func(r state.Record, job state.Job, summary string) state.Record {
		r.Job = &job
		r.EndJob(state.Outcome{Ended: ended, Summary: summary})
		return r
	}
	pool, restore := state.Record{Placement: placeOnTwo(t)}, state.Job{Rollback: "/folder"}
	cutOff := end(pool, restore, "")
	busy := cutOff
	busy.Job = &state.Job{}
	for name, c := range map[string]struct {
		record state.Record
		after  time.Duration
		want   bool
	}{
		"cut off":                  {cutOff, time.Second, true},
		"cut off long ago":         {cutOff, time.Hour, false},
		"cut off before deleting":  {end(pool, state.Job{}, ""), time.Second, false},
		"tried by its owner":       {end(pool, restore, "it could not be put back"), time.Second, false},
		"followed by another job":  {end(cutOff, state.Job{}, ""), time.Second, false},
		"while another job is run": {busy, time.Second, false},
	} {
		if _, isOwed := owedRollback(c.record, ended.Add(c.after)); isOwed != c.want {
			t.Errorf("%s: got %v", name, isOwed)
		}
	}
}
