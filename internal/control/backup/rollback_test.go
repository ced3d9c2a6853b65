package backup

import (
	"testing"

	"keyway/internal/control/state"
)

func TestARollbackBeginsUnaskedUnlessItHasBeenTried(t *testing.T) {
	t.Parallel()
	end := func(r state.Record, summary string) state.Record {
		r.Job = &state.Job{}
		r.EndJob(state.Outcome{Summary: summary})
		return r
	}
	whole := state.Record{Placement: placeOnTwo(t)}
	partial := whole
	partial.Rollback = "/folder"
	busy := end(partial, "")
	busy.Job = &state.Job{}
	for name, c := range map[string]struct {
		record state.Record
		want   string
	}{
		"cut off":                  {end(partial, ""), "/folder"},
		"cut off before deleting":  {end(whole, ""), ""},
		"tried by its owner":       {end(partial, "it could not be put back"), ""},
		"tried before another job": {end(end(partial, "it could not be put back"), ""), ""},
		"followed by another job":  {end(end(partial, ""), ""), "/folder"},
		"while another job is run": {busy, ""},
	} {
		if got := owedRollback(c.record); got != c.want {
			t.Errorf("%s: got %q", name, got)
		}
	}
}
