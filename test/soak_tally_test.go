package test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	momentLayout = "15:04:05.000"
	keptMoments  = 60
)

// heading groups a soak's counts.
type heading string

const (
	eventCounts   heading = "events"
	effectCounts  heading = "reported by the proxies"
	setbackCounts heading = "setbacks"
	requestCounts heading = "requests"
)

// tally is what has happened in a soak.
type tally struct {
	mutex  sync.Mutex
	counts map[heading]map[string]int
	// moments are the latest, to be read beside the processes' logs.
	moments []string
	// conclusions are the levels and the violations.
	conclusions []string
}

func newTally() *tally {
	return &tally{counts: map[heading]map[string]int{eventCounts: {}, effectCounts: {}, setbackCounts: {}, requestCounts: {}}}
}

func (t *tally) count(under heading, name string, times int) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.counts[under][name] += times
}

func (t *tally) note(words ...string) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.moments = append(t.moments[max(len(t.moments)+1-keptMoments, 0):], time.Now().Format(momentLayout)+" "+strings.Join(words, " "))
}

func (t *tally) conclude(line string) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.conclusions = append(t.conclusions, line)
}

func (t *tally) summary(withMoments bool) string {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	var lines []string
	for _, under := range slices.Sorted(maps.Keys(t.counts)) {
		var entries []string
		for _, name := range slices.Sorted(maps.Keys(t.counts[under])) {
			entries = append(entries, fmt.Sprint(name, " ", t.counts[under][name]))
		}
		lines = append(lines, fmt.Sprintf("%s: %s", under, strings.Join(entries, "; ")))
	}
	if withMoments {
		lines = append(lines, t.moments...)
	}
	return strings.Join(append(lines, t.conclusions...), "\n")
}
