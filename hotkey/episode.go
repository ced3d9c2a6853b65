package hotkey

import (
	"maps"
	"slices"
	"time"
)

// episode is an unbroken time in which at least one proxy found a key hot.
type episode struct {
	id           ID
	since, until time.Time
	// peaks has one entry for each proxy, even if the key turned hot there more than once.
	peaks map[int]Key
}

// episodesOf joins those entries of the proxies' histories that overlap in time.
func episodesOf(reports []Report) (episodes []*episode) {
	type entry struct {
		Key
		proxy int
	}
	var entries []entry
	for proxy, report := range reports {
		for _, key := range report.History {
			entries = append(entries, entry{key, proxy})
		}
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return a.Since.Compare(b.Since) })
	latest := map[ID]*episode{}
	for _, entry := range entries {
		e := latest[entry.ID]
		if e == nil || !entry.Since.Before(e.until) {
			e = &episode{id: entry.ID, since: entry.Since, peaks: map[int]Key{}}
			latest[entry.ID], episodes = e, append(episodes, e)
		}
		if entry.Until.After(e.until) {
			e.until = entry.Until
		}
		if entry.PeakRate >= e.peaks[entry.proxy].PeakRate {
			e.peaks[entry.proxy] = entry.Key
		}
	}
	return episodes
}

// goesOnAs reports whether a key that is hot now has been so since before the episode's end.
func (e *episode) goesOnAs(hot Key) bool {
	return hot.ID == e.id && !hot.Since.IsZero() && hot.Since.Before(e.until)
}

// sum describes the episode as one entry of a history.
func (e *episode) sum() Key {
	proxies := slices.Sorted(maps.Keys(e.peaks))
	key := e.peaks[proxies[0]]
	for _, proxy := range proxies[1:] {
		key = sumOf(key, e.peaks[proxy])
	}
	key.Since, key.Until = e.since, e.until
	return key
}
