package persist

import "keyway/backend/internal/info"

// Report writes the Persistence section of INFO.
func (s *Storage) Report(r *info.Report) {
	n, log, now := &s.snapshots, s.appendOnly.log, s.Clock.Elapsed
	saves, rewrites := &n.byPurpose[forSave], &n.byPurpose[forRewrite]
	r.Flag("loading", s.loading != nil)
	r.Count("async_loading", 0)
	r.Number("rdb_changes_since_last_save", s.unsavedChanges())
	r.Flag("rdb_bgsave_in_progress", n.isPending(forSave) || n.isTaking(forReplicas))
	r.Number("rdb_last_save_time", s.LastSave())
	r.Status("rdb_last_bgsave_status", saves.err)
	r.Seconds("rdb_last_bgsave_time_sec", saves.took > 0, saves.took)
	r.Seconds("rdb_current_bgsave_time_sec", n.isTaking(forSave), now-saves.startedAt)
	r.Number("rdb_saves", saves.count)
	r.Number("rdb_last_load_keys_loaded", s.LoadedKeys)
	r.Flag("aof_enabled", s.Settings.Storage.AppendOnly)
	r.Flag("aof_rewrite_in_progress", n.isTaking(forRewrite))
	r.Flag("aof_rewrite_scheduled", rewrites.isWanted)
	r.Seconds("aof_last_rewrite_time_sec", rewrites.took > 0, rewrites.took)
	r.Seconds("aof_current_rewrite_time_sec", n.isTaking(forRewrite), now-rewrites.startedAt)
	r.Status("aof_last_bgrewrite_status", rewrites.err)
	r.Number("aof_rewrites", rewrites.count)
	if log == nil {
		r.Status("aof_last_write_status", nil)
	} else {
		size, base := log.Sizes()
		r.Status("aof_last_write_status", log.Err())
		r.Number("aof_current_size", size)
		r.Number("aof_base_size", base)
		r.Count("aof_buffer_length", log.BufferedBytes())
		r.Number("aof_unsynced_bytes", log.UnsyncedBytes())
	}
	if l := s.loading; l != nil {
		loaded := min(l.readBytes, l.totalBytes)
		r.Number("loading_total_bytes", l.totalBytes)
		r.Number("loading_loaded_bytes", loaded)
		r.Ratio("loading_loaded_perc", 100*float64(loaded)/float64(max(l.totalBytes, 1)))
	}
}
