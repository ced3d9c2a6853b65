package hot

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/redis/resp"
	"keyway/internal/shard/fence"
	"keyway/proxy/internal/pool"
)

const (
	// Shards are surveyed again this often while keys are hot, or if one was away.
	surveyInterval    = 2 * time.Second
	surveyParallelism = 16
	// yieldTerm is how long no copy is put in a database that a client has named. A survey then finds its keys.
	yieldTerm = time.Minute
	// Copies take at most this part of a shard's maxmemory.
	copyMemoryDivisor = 20
)

// support is what a pool's shards allow. The errors say what they do not.
type support struct {
	topology *pool.Topology
	due      time.Time
	complete bool

	tracking, copies error
	budgetBytes      int
}

// shardSurvey is one shard's part of that. A shard that is away objects to nothing.
type shardSurvey struct {
	reached          bool
	tracking, copies error
	// uncountable means that DBSIZE could not leave copies out.
	uncountable bool
	database    int
	maxMemory   int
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
		if survey.maxMemory > 0 {
			found.budgetBytes = min(found.budgetBytes, max(survey.maxMemory/copyMemoryDivisor, 1))
		}
	}
	if slices.ContainsFunc(surveys, func(survey shardSurvey) bool { return survey.uncountable }) {
		h.pool.CopyDatabase.Store(0)
	} else if mode == hotkey.Split {
		h.pool.CopyDatabase.Store(h.copyDatabase.Load())
	}
	switch {
	case found.copies != nil:
	case !h.databaseChosen.Load():
		found.copies = errors.New("no shard has answered yet")
	case len(surveys) == 1:
		found.copies = errors.New("the pool has one shard, so there is nowhere to split a key to")
	}
	found.due = time.Now().Add(surveyInterval)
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
		survey.copies, survey.uncountable = errors.New("has no database to spare for copies; set hotkey.database"), true
		return
	}
	for _, words := range [][]string{{"SELECT", strconv.Itoa(survey.database)}, {"DUMP", pool.ReservedPrefix}, fence.CountKeys(survey.database)} {
		if _, err := c.Do(words...); err != nil {
			survey.copies, survey.uncountable = fmt.Errorf("cannot hold copies in database %d: %w", survey.database, err), resp.IsRefusal(err) && !resp.IsBusy(err)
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
			if !fence.IsReserved(key.Text) {
				survey.copies = fmt.Errorf("has other keys in database %d, where copies would go; choose another with hotkey.database", survey.database)
			}
		}
		if cursor = page.At(0).String(); cursor == "0" {
			break
		}
	}
}

// NoteUse says that a client has named a database. If copies go there, they make way.
func (h *Heat) NoteUse(number []byte, swaps bool) {
	if database, _ := resp.ParseInt(number); database != h.copyDatabase.Load() {
		return
	}
	now := h.pool.Process.Clock()
	if h.wantedAt.Store(int64(now)); swaps {
		h.pool.CopiesStrayUntil.Store(int64(now + yieldTerm))
	}
}
