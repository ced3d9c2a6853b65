package hotkey_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"keyway/hotkey"
)

// spell is a key that was hot between two seconds. A second of 0 is no time.
func spell(name hotkey.Name, since, until int64, peak float64) hotkey.Key {
	key := hotkey.Key{ID: hotkey.ID{Name: name}, PeakRate: peak, Load: hotkey.Load{Reads: peak, Clients: []hotkey.Client{{Name: "web", Share: 0.5}}}}
	if since > 0 {
		key.Since = time.Unix(since, 0)
	}
	if until > 0 {
		key.Until = time.Unix(until, 0)
	}
	return key
}

func TestAKeyThatIsHotOnSeveralProxiesIsOneEvent(t *testing.T) {
	t.Parallel()
	type keys = []hotkey.Key
	for name, c := range map[string]struct {
		reports      []hotkey.Report
		hot, history keys
	}{
		"the peaks add up": {
			reports: []hotkey.Report{{History: keys{spell("k", 2, 9, 100)}}, {History: keys{spell("k", 1, 8, 50), spell("other", 1, 8, 7)}}},
			history: keys{spell("k", 1, 9, 150), spell("other", 1, 8, 7)},
		},
		"a later time is another event": {
			reports: []hotkey.Report{{History: keys{spell("k", 20, 29, 100), spell("k", 1, 9, 30)}}, {History: keys{spell("k", 21, 28, 50)}}},
			history: keys{spell("k", 20, 29, 150), spell("k", 1, 9, 30)},
		},
		"a proxy on which it came and went counts once": {
			reports: []hotkey.Report{{History: keys{spell("k", 1, 30, 100)}}, {History: keys{spell("k", 20, 25, 10), spell("k", 2, 9, 40)}}},
			history: keys{spell("k", 1, 30, 140)},
		},
		"it has not cooled while one proxy finds it hot": {
			reports: []hotkey.Report{{Hot: keys{spell("k", 12, 0, 100)}}, {History: keys{spell("k", 11, 19, 50), spell("k", 1, 5, 20)}}},
			hot:     keys{spell("k", 11, 0, 100)}, history: keys{spell("k", 1, 5, 20)},
		},
		"it turned hot when the first proxy found it so": {
			reports: []hotkey.Report{{Hot: keys{spell("k", 5, 0, 100)}}, {Hot: keys{spell("k", 3, 0, 50)}}, {Hot: keys{spell("k", 0, 0, 0)}}},
			hot:     keys{spell("k", 3, 0, 150)},
		},
		"a pin does not keep it hot": {
			reports: []hotkey.Report{{Hot: keys{spell("k", 0, 0, 0)}, History: keys{spell("k", 1, 5, 20)}}},
			hot:     keys{spell("k", 0, 0, 0)}, history: keys{spell("k", 1, 5, 20)},
		},
	} {
		same := func(a, b hotkey.Key) bool {
			return a.ID == b.ID && a.Since.Equal(b.Since) && a.Until.Equal(b.Until) && a.PeakRate == b.PeakRate
		}
		if got := hotkey.Merge(c.reports); !slices.EqualFunc(got.Hot, c.hot, same) || !slices.EqualFunc(got.History, c.history, same) {
			t.Errorf("%s: got the hot keys %+v, and the history %+v", name, got.Hot, got.History)
		}
	}
}

func TestMergingLeavesTheReportsAlone(t *testing.T) {
	t.Parallel()
	reports := []hotkey.Report{{History: []hotkey.Key{spell("k", 1, 9, 100)}}, {History: []hotkey.Key{spell("k", 1, 9, 100)}}}
	reports[1].History[0].Clients[0].Name = "batch"
	before := fmt.Sprint(reports)
	if hotkey.Merge(reports); fmt.Sprint(reports) != before {
		t.Errorf("%s has become %v", before, reports)
	}
}
