package admin

import (
	"strconv"

	"keyway/hotkey"
	"keyway/proxy"
)

// Metrics name this many keys of a pool, by this much of their names.
const (
	maxLabelledKeys = 10
	maxLabelBytes   = 128
)

func (s series) hotKeys(stats proxy.HotKeyStats, report hotkey.Report, namesKeys bool) {
	s.counter("hotkey_copy_reads_total", "Reads sent to a copy of a hot key.", stats.CopyReads)
	s.counter("hotkey_fallbacks_total", "Reads of a copy that were then sent to the original.", stats.Fallbacks)
	s.counter("hotkey_cache_reads_total", "Reads answered from the proxy's memory.", stats.CacheReads)
	s.counter("hotkey_cache_refusals_total", "Replies that the cache had no room for.", stats.CacheRefusals)
	s.counter("hotkey_recalls_total", "Times that a write has waited for another proxy to stop using its copies.", stats.Recalls)
	s.counter("hotkey_combined_writes_total", "Writes to a hot key that were sent as part of one command.", stats.Combined)
	s.counter("hotkey_combinations_total", "Commands that were sent for several such writes.", stats.Combinations)
	s.counter("hotkey_fills_total", "Looks at a hot key's original, for its copies or the cache.", stats.Fills)
	s.counter("lease_waits_total", "Misses that waited for another client's lease.", stats.LeaseWaits)
	s.gauge("big_keys", "Big keys seen in the last hour, up to 64.", int64(len(report.Big)))

	var counts [hotkey.Treatments]int64
	labelled := map[hotkey.ID]bool{}
	for _, key := range report.Hot {
		counts[key.Treatment]++
		key.Name = key.Name[:min(len(key.Name), maxLabelBytes)]
		if namesKeys && len(labelled) < maxLabelledKeys && !labelled[key.ID] {
			labelled[key.ID] = true
			named := s.with("hotkey_", "key", key.Name.String()).with("", "database", strconv.Itoa(key.Database))
			named.gauge("reads_per_second", "Reads of one of the ten hottest keys.", int64(key.Reads))
			named.gauge("writes_per_second", "Writes of one of the ten hottest keys.", int64(key.Writes))
		}
	}
	for treatment, count := range counts {
		s.with("", "treatment", hotkey.Treatment(treatment).String()).gauge("hot_keys", "Hot and pinned keys.", count)
	}
}
