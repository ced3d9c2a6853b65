package hot

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/redis/resp"
	"keyway/proxy/internal/pool"
	"keyway/proxy/internal/task"
)

const (
	// Shards are surveyed again this often while keys are hot, and sooner if one was away.
	surveyInterval      = 30 * time.Second
	surveyRetryInterval = 2 * time.Second
	surveyParallelism   = 16
	// Copies take at most this part of a shard's maxmemory.
	copyMemoryDivisor = 20
)

// support is what a pool's shards allow. The errors say what they do not.
type support struct {
	topology *pool.Topology
	due      time.Time
	complete bool

	tracking, copies error
	// foreignKeys means that the database for copies is an application's.
	foreignKeys bool
	budgetBytes int
}

func (s *support) obstacle(mode hotkey.Mode) error {
	if mode == hotkey.Split && s.tracking == nil {
		return s.copies
	}
	return s.tracking
}

// shardSurvey is one shard's part of that. A shard that is away objects to nothing.
type shardSurvey struct {
	reached          bool
	tracking, copies error
	foreignKeys      bool
	database         int
	maxMemory        int
}

// survey runs off the loops, and only reads.
func (h *Heat) survey(ctx context.Context, mode hotkey.Mode) *support {
	found := &support{topology: h.pool.Latest(), complete: true, budgetBytes: h.settings.CopyBudgetBytes}
	surveys := make([]shardSurvey, len(found.topology.Shards))
	var group errgroup.Group
	group.SetLimit(surveyParallelism)
	for i, shard := range found.topology.Shards {
		group.Go(func() error {
			surveys[i] = h.surveyShard(ctx, shard, mode)
			return nil
		})
	}
	_ = group.Wait() // The surveys hold the errors.

	for i, survey := range surveys {
		blame := func(first *error, fault error) {
			if *first == nil && fault != nil {
				*first = fmt.Errorf("shard %s %w", found.topology.Shards[i].Name, fault)
			}
		}
		if found.complete = found.complete && survey.reached; !survey.reached {
			continue
		}
		// Links to the copies stay open, so the database is chosen once.
		if mode == hotkey.Split && !h.databaseChosen.Swap(true) {
			h.copyDatabase.Store(int64(survey.database))
		}
		blame(&found.tracking, survey.tracking)
		blame(&found.copies, survey.copies)
		found.foreignKeys = found.foreignKeys || survey.foreignKeys
		if survey.maxMemory > 0 {
			found.budgetBytes = min(found.budgetBytes, max(survey.maxMemory/copyMemoryDivisor, 1))
		}
	}
	switch {
	case found.copies != nil:
	case !h.databaseChosen.Load():
		found.copies = errors.New("no shard has answered yet")
	case len(surveys) == 1:
		found.copies = errors.New("the pool has one shard, so there is nowhere to split a key to; mode cache can relieve it")
	}
	if found.due = time.Now().Add(surveyInterval); !found.complete {
		found.due = time.Now().Add(surveyRetryInterval)
	}
	return found
}

func (h *Heat) surveyShard(ctx context.Context, shard conf.Shard, mode hotkey.Mode) (survey shardSurvey) {
	// After an error the shard has not been reached.
	_, _ = h.pool.Visit(ctx, shard.Primary, []string{"PING"}, func(c *resp.Client) {
		info, _ := c.Do("INFO", "memory")
		survey.maxMemory, _ = strconv.Atoi(resp.InfoFields(info.String())["maxmemory"])
		if mode == hotkey.Split {
			h.surveyDatabase(c, &survey)
		}
		for _, words := range [][]string{{"HELLO", "3"}, {"CLIENT", "TRACKING", "ON"}} {
			if _, err := c.Do(words...); err != nil && survey.tracking == nil {
				survey.tracking = fmt.Errorf("cannot report changes, which takes Redis 6: %s failed: %w", words[0], err)
			}
		}
		_, err := c.Do("PING")
		survey.reached = err == nil
	})
	return survey
}

func (h *Heat) surveyDatabase(c *resp.Client, survey *shardSurvey) {
	survey.database = int(h.copyDatabase.Load())
	if !h.databaseChosen.Load() {
		settings, _ := c.Do("CONFIG", "GET", "databases")
		setting, _ := settings.Field("databases")
		if count, err := strconv.Atoi(setting.String()); err == nil {
			survey.database = count - 1
		}
	}
	if survey.database == h.pool.Settings().Database {
		survey.copies, survey.foreignKeys = errors.New("has no database to spare for copies; set hotkey.database, or use mode cache"), true
		return
	}
	for _, words := range [][]string{{"SELECT", strconv.Itoa(survey.database)}, {"DUMP", pool.ReservedPrefix}} {
		if _, err := c.Do(words...); err != nil {
			survey.copies = fmt.Errorf("cannot hold copies in database %d: %w", survey.database, err)
			return
		}
	}
	if restore, err := c.Do("COMMAND", "INFO", "restore"); err == nil && restore.At(0).Null {
		survey.copies = errors.New("has disabled RESTORE")
	}
	for cursor := "0"; survey.copies == nil; {
		page, err := c.Do("SCAN", cursor, "COUNT", "1000")
		if err != nil {
			survey.copies = fmt.Errorf("cannot list database %d: %w", survey.database, err)
		}
		for _, key := range page.At(1).Elements {
			if !hotkey.IsCopy(key.Text) {
				survey.foreignKeys = true
				survey.copies = fmt.Errorf("has other keys in database %d, where copies would go; choose another with hotkey.database", survey.database)
			}
		}
		if cursor = page.At(0).String(); cursor == "0" {
			break
		}
	}
}

// Reserves reports whether a database, as clients number it, is kept for copies.
func (h *Heat) Reserves(database int64) bool {
	known := h.support.Load()
	return h.Mode() == hotkey.Split && database > 0 && !h.pool.HasOneDatabase() &&
		database == h.copyDatabase.Load() && (known == nil || !known.foreignKeys)
}

// CheckDatabase refuses the number of a reserved database.
func (h *Heat) CheckDatabase(number []byte) error {
	if database, _ := resp.ParseInt(number); h.Reserves(database) {
		return resp.ServerError(fmt.Sprintf("ERR DB index is out of range: database %d is kept for copies of hot keys; "+
			"choose another for them with hotkey.database", database))
	}
	return nil
}

// AwaitSurvey keeps a client whose data is in the last database from being
// refused just because the proxy has not looked yet.
func (h *Heat) AwaitSurvey(t *task.Task) {
	if h.Mode() == hotkey.Split && h.support.Load() == nil && !h.pool.Settings().Twemproxy {
		t.OffLoop(func() { h.support.CompareAndSwap(nil, h.survey(h.pool.Process.Lifetime, hotkey.Split)) })
	}
}
