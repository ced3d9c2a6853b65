package state

import (
	"maps"
	"testing"
	"time"
)

func TestAChangeThatIsStoredLateDoesNotUndoANewerOne(t *testing.T) {
	t.Parallel()
	start := time.Now()
	late := Tuning{}.With(map[string]string{"hz": "1", "loglevel": "debug"}, start)
	stored := Tuning{}.With(map[string]string{"hz": "2"}, start.Add(time.Second))
	if got, want := stored.Merge(late).Values(), map[string]string{"hz": "2", "loglevel": "debug"}; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if got := stored.With(map[string]string{"hz": "3"}, start.Add(-time.Hour)).Values()["hz"]; got != "3" {
		t.Errorf("a proxy whose clock is behind has left hz at %s", got)
	}
}
