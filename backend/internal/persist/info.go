package persist

import (
	"time"

	"keyway/internal/redis/info"
)

// Report writes the Persistence section of INFO.
func (s *Storage) Report(r *info.Report) {
	n, log, now := &s.snapshots, s.appendOnly.log, s.Clock.Elapsed
	saves, rewrites := &n.byPurpose[forSave], &n.byPurpose[forRewrite]
	r.Flag("loading", s.loading != nil)
	r.Count("async_loading", 0) // No command is served from data that is being replaced.
	n.reportProgress(r)
	r.Number("rdb_changes_since_last_save", s.unsavedChanges())
	r.Flag("rdb_bgsave_in_progress", n.isPending(forSave) || n.isTaking(forReplicas))
	r.Number("rdb_last_save_time", s.LastSave())
	r.Status("rdb_last_bgsave_status", saves.err)
	r.Seconds("rdb_last_bgsave_time_sec", saves.took > 0, saves.took)
	r.Seconds("rdb_current_bgsave_time_sec", n.isTaking(forSave), now-saves.startedAt)
	r.Number("rdb_saves", saves.count)
	r.Count("rdb_last_load_keys_expired", 0) // Expired keys are loaded too.
	r.Number("rdb_last_load_keys_loaded", s.LoadedKeys)
	r.Flag("aof_enabled", s.Settings.Storage.AppendOnly)
	r.Flag("aof_rewrite_in_progress", n.isTaking(forRewrite))
	r.Flag("aof_rewrite_scheduled", rewrites.isWanted)
	r.Seconds("aof_last_rewrite_time_sec", rewrites.took > 0, rewrites.took)
	r.Seconds("aof_current_rewrite_time_sec", n.isTaking(forRewrite), now-rewrites.startedAt)
	r.Status("aof_last_bgrewrite_status", rewrites.err)
	r.Number("aof_rewrites", rewrites.count)
	r.Number("aof_rewrites_consecutive_failures", rewrites.failures)
	if log == nil {
		r.Status("aof_last_write_status", nil)
	} else {
		size, base := log.Sizes()
		r.Status("aof_last_write_status", log.Err())
		r.Number("aof_current_size", size)
		r.Number("aof_base_size", base)
		r.Flag("aof_pending_rewrite", rewrites.isWanted)
		r.Count("aof_buffer_length", log.BufferedBytes())
		r.Flag("aof_pending_bio_fsync", log.IsSyncing())
		r.Number("aof_delayed_fsync", log.DelayedSyncs())
		r.Number("aof_unsynced_bytes", log.UnsyncedBytes())
	}
	// Snapshots take no fork, so no page is copied on a write.
	r.Zeros("current_cow_peak", "current_cow_size", "current_cow_size_age", "rdb_last_cow_size", "aof_last_cow_size",
		"module_fork_in_progress", "module_fork_last_cow_size")
	if s.loading != nil {
		s.loading.report(r)
	}
}

func (n *snapshots) reportProgress(r *info.Report) {
	var saved, total int64
	if n.job != nil {
		saved, total = n.job.Keys()
	}
	r.Ratio("current_fork_perc", 100*float64(saved)/float64(max(total, 1)))
	r.Number("current_save_keys_processed", saved)
	r.Number("current_save_keys_total", total)
}

func (l *loading) report(r *info.Report) {
	clock, loaded := l.storage.Clock, min(l.readBytes, l.totalBytes)
	took := clock.Elapsed - l.began
	r.Number("loading_start_time", int64((clock.Unix()-took)/time.Second))
	r.Number("loading_total_bytes", l.totalBytes)
	r.Number("loading_loaded_bytes", loaded)
	r.Ratio("loading_loaded_perc", 100*float64(loaded)/float64(max(l.totalBytes, 1)))
	r.Number("loading_eta_seconds", int64(took.Seconds()*float64(l.totalBytes-loaded)/float64(max(loaded, 1))))
}

// LogBufferBytes returns how much of the append-only file has yet to be written.
func (s *Storage) LogBufferBytes() int64 {
	if s.appendOnly.log == nil {
		return 0
	}
	return int64(s.appendOnly.log.BufferedBytes())
}
