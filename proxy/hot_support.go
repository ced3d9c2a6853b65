package proxy

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"keyway/conf"
	"keyway/hotkey"
	"keyway/internal/fence"
	"keyway/internal/resp"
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
	topology *topology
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
func (p *poolShared) survey(ctx context.Context, mode hotkey.Mode) *support {
	found := &support{topology: p.topology.Load(), complete: true, budgetBytes: p.heat.settings.CopyBudgetBytes}
	surveys := make([]shardSurvey, len(found.topology.shards))
	var group errgroup.Group
	group.SetLimit(surveyParallelism)
	for i, shard := range found.topology.shards {
		group.Go(func() error {
			surveys[i] = p.surveyShard(ctx, shard, mode)
			return nil
		})
	}
	_ = group.Wait() // The surveys hold the errors.

	for i, survey := range surveys {
		blame := func(first *error, fault error) {
			if *first == nil && fault != nil {
				*first = fmt.Errorf("shard %s %w", found.topology.shards[i].Name, fault)
			}
		}
		if found.complete = found.complete && survey.reached; !survey.reached {
			continue
		}
		// Links to the copies stay open, so the database is chosen once.
		if mode == hotkey.Split && !p.heat.databaseChosen.Swap(true) {
			p.heat.copyDatabase.Store(int64(survey.database))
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
	case !p.heat.databaseChosen.Load():
		found.copies = errors.New("no shard has answered yet")
	case len(surveys) == 1:
		found.copies = errors.New("the pool has one shard, so there is nowhere to split a key to; mode cache can relieve it")
	}
	if found.due = time.Now().Add(surveyInterval); !found.complete {
		found.due = time.Now().Add(surveyRetryInterval)
	}
	return found
}

func (p *poolShared) surveyShard(ctx context.Context, shard conf.Shard, mode hotkey.Mode) (survey shardSurvey) {
	plan := p.dialPlan(shard.Primary, defaultLane)
	plan.name = fence.ReaderName
	ctx, cancel := context.WithTimeout(ctx, plan.timeout)
	defer cancel()
	c, err := plan.login.Dial(ctx, plan.address)
	if err != nil {
		return survey
	}
	defer c.Close()
	defer context.AfterFunc(ctx, func() { c.Close() })()
	if _, err := plan.greet(c, append(plan.handshake, []string{"PING"})); err != nil {
		return survey
	}
	info, _ := c.Do("INFO", "memory")
	survey.maxMemory, _ = strconv.Atoi(resp.InfoFields(info.String())["maxmemory"])
	if mode == hotkey.Split {
		p.surveyDatabase(c, &survey)
	}
	if _, err := plan.greet(c, [][]string{{"HELLO", "3"}, {"CLIENT", "TRACKING", "ON"}}); err != nil {
		survey.tracking = fmt.Errorf("cannot report changes, which takes Redis 6: %w", err)
	}
	_, err = c.Do("PING")
	survey.reached = err == nil
	return survey
}

func (p *poolShared) surveyDatabase(c *resp.Client, survey *shardSurvey) {
	survey.database = int(p.heat.copyDatabase.Load())
	if !p.heat.databaseChosen.Load() {
		settings, _ := c.Do("CONFIG", "GET", "databases")
		setting, _ := settings.Field("databases")
		if count, err := strconv.Atoi(setting.String()); err == nil {
			survey.database = count - 1
		}
	}
	if survey.database == p.settings().Database {
		survey.copies, survey.foreignKeys = errors.New("has no database to spare for copies; set hotkey.database, or use mode cache"), true
		return
	}
	for _, words := range [][]string{{"SELECT", strconv.Itoa(survey.database)}, {"DUMP", reservedPrefix}} {
		if _, err := c.Do(words...); err != nil {
			survey.copies = fmt.Errorf("cannot hold copies in database %d: %w", survey.database, err)
			return
		}
	}
	if restore, err := c.Do("COMMAND", "INFO", "restore"); err == nil && elementAt(restore, 0).Null {
		survey.copies = errors.New("has disabled RESTORE")
	}
	for cursor := "0"; survey.copies == nil; {
		page, err := c.Do("SCAN", cursor, "COUNT", "1000")
		if err != nil {
			survey.copies = fmt.Errorf("cannot list database %d: %w", survey.database, err)
		}
		for _, key := range elementAt(page, 1).Elements {
			if !hotkey.IsCopy(key.Text) {
				survey.foreignKeys = true
				survey.copies = fmt.Errorf("has other keys in database %d, where copies would go; choose another with hotkey.database", survey.database)
			}
		}
		if cursor = elementAt(page, 0).String(); cursor == "0" {
			break
		}
	}
}

// reserves reports whether a database, as clients number it, is kept for copies.
func (p *poolShared) reserves(database int64) bool {
	known := p.heat.support.Load()
	return p.heat.mode() == hotkey.Split && !p.settings().Twemproxy && database > 0 && p.settings().Database == 0 &&
		database == p.heat.copyDatabase.Load() && (known == nil || !known.foreignKeys)
}

// refusalOfDatabase is the error for naming a reserved database, or empty.
func (p *poolShared) refusalOfDatabase(number []byte) string {
	if database, _ := resp.ParseInt(number); p.reserves(database) {
		return fmt.Sprintf("ERR DB index is out of range: database %d is kept for copies of hot keys; "+
			"choose another for them with hotkey.database", database)
	}
	return ""
}

// awaitSurvey keeps a client whose data is in the last database from being
// refused just because the proxy has not looked yet.
func (t *task) awaitSurvey() {
	if h := t.pool.heat; h.mode() == hotkey.Split && h.support.Load() == nil && !t.pool.config.Twemproxy {
		shared, server := t.pool.poolShared, t.pool.worker.server
		t.offLoop(func() { h.support.CompareAndSwap(nil, shared.survey(server.lifetime, hotkey.Split)) })
	}
}
