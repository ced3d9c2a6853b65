package control

import (
	"context"
	"maps"
	"slices"
	"sync"

	"keyway/internal/control/conns"
	"keyway/internal/control/state"
	"keyway/internal/redis/override"
	"keyway/internal/redis/psync"
	"keyway/internal/redis/resp"
)

// NoteSettings must come before the job changes them. A record of version 3 has no room for them.
func (t *Task) NoteSettings(ctx context.Context, settings ...state.Setting) error {
	if len(settings) == 0 || t.pool.View().Outdated() {
		return nil
	}
	_, err := t.update(ctx, func(r *state.Record) {
		earlier := slices.DeleteFunc(slices.Clone(r.Job.Settings), func(old state.Setting) bool { return slices.Contains(settings, old) })
		r.Job.Settings = append(earlier, settings...)
	})
	return err
}

// NoteCopySettings notes those that forced syncs and snapshots change for a moment. It covers all
// the shards that answer, so that the record changes once. Embedded shards end with their proxy.
func (t *Task) NoteCopySettings(ctx context.Context) error {
	t.noting.Lock()
	defer t.noting.Unlock()
	if t.noted || t.pool.settings().Embedded {
		return nil
	}
	var mutex sync.Mutex
	var settings []state.Setting
	asking, cancel := context.WithTimeout(ctx, conns.ShortTimeout)
	defer cancel()
	_ = t.links.Each(asking, t.pool.View().Shards(), func(shard string, client *resp.Client) error {
		server := resp.Session{Client: client, Timeout: conns.ShortTimeout}
		for name, temporary := range map[string]string{"appendfsync": "always", psync.DelaySetting: "0"} {
			if original := server.Setting(name); original != "" && original != temporary {
				mutex.Lock()
				settings = append(settings, state.Setting{Shard: shard, Name: name, Original: original, Temporary: temporary})
				mutex.Unlock()
			}
		}
		return nil
	})
	err := t.NoteSettings(ctx, settings...)
	t.noted = err == nil
	return err
}

// restoreSettings puts back those that an earlier owner of the job has left changed. It is
// brief, since that owner may have left the clients held too.
func (t *Task) restoreSettings(ctx context.Context) {
	if len(t.job.Settings) == 0 || t.locate(ctx) != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, conns.ShortTimeout)
	defer cancel()
	byShard := map[string][]state.Setting{}
	for _, setting := range t.job.Settings {
		byShard[setting.Shard] = append(byShard[setting.Shard], setting)
	}
	err := t.links.Each(ctx, slices.Collect(maps.Keys(byShard)), func(shard string, client *resp.Client) error {
		server := resp.Session{Client: client, Timeout: conns.ShortTimeout}
		for _, setting := range byShard[shard] {
			changed := override.Setting{Name: setting.Name, Original: setting.Original, Temporary: setting.Temporary}
			if undone, err := changed.Undo(server); err != nil {
				return err
			} else if undone {
				t.logger.Info("put a shard's setting back", "shard", shard, setting.Name, setting.Original)
			}
		}
		return nil
	})
	if err != nil {
		t.logger.Warn("a shard may have been left with a changed setting", "settings", t.job.Settings, "error", err)
	}
}
