// Package demo plays a short story on a proxy, through its client and admin addresses
// alone: steady traffic, a key that turns hot and is split, and a shard that is added.
package demo

import (
	"context"
	"fmt"
	"io"
	"math"
	"net"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"keyway/hotkey"
	"keyway/internal/control/admin"
	"keyway/internal/control/planning"
)

// Config is the config file of the proxy to play on. It only detects hot keys at
// first, so that there is time to see what one does to its shard.
const Config = "pools:\n  - {name: demo, shard_persistence: off, hotkey: {mode: detect}}\n"

const (
	addedShard  = "shard-4"
	movingBytes = users * profileBytes / 5
	// beatsPerShow leaves over half of the time for trying the console after the story.
	beatsPerShow = 12
	longestBeat  = 15 * time.Second
	pollInterval = 100 * time.Millisecond
	// maxHotKeyWait ends the wait for a treatment that a viewer may have switched off.
	maxHotKeyWait = 30 * time.Second
)

// Show is one run of the story.
type Show struct {
	Pool     net.Addr
	Password string
	Admin    admin.Client
	// Duration paces the story, which is told to its end even if that takes longer.
	Duration time.Duration
	Out      io.Writer
}

// Play returns nil once the time is up, or ctx has ended.
func (s Show) Play(ctx context.Context) error {
	playing, stop := context.WithCancel(ctx)
	defer stop()
	group, playing := errgroup.WithContext(playing)
	group.Go(func() error {
		err := s.tell(playing, func(c crowd) { group.Go(func() error { return s.send(playing, c) }) })
		if err == nil {
			stop()
		}
		return err
	})
	if err := group.Wait(); ctx.Err() == nil {
		return err
	}
	return nil
}

func (s Show) tell(ctx context.Context, start func(crowd)) error {
	end, beat := time.Now().Add(s.Duration), min(s.Duration/beatsPerShow, longestBeat)
	link, err := s.Admin.ConsoleLink(ctx, "")
	if err != nil {
		return err
	}
	s.say("Open the console at %s\nThe pool is at %s. The demo stops in %v, or on Ctrl-C, and keeps no data.\n", link, s.Pool, s.Duration)
	if err := s.fill(ctx); err != nil {
		return fmt.Errorf("loading the demo's keys: %w", err)
	}
	for _, c := range everydayCrowds() {
		start(c)
	}
	s.say("Steady traffic is spread over four shards.")

	for _, act := range []func() error{
		func() error {
			start(fans())
			return s.awaitHotKey(ctx, hotkey.Reported, hotKey+" has turned hot, and its shard takes every read of it.")
		},
		func() error {
			if _, err := admin.SetHotKeyModeRoute.Call(ctx, s.Admin, admin.ModeRequest{Mode: new(hotkey.Split)}); err != nil {
				return err
			}
			return s.awaitHotKey(ctx, hotkey.Copied, hotKey+" is split into a copy on each shard, and the load evens out.")
		},
		func() error { return s.addShard(ctx, beat) },
	} {
		if err := pause(ctx, beat); err != nil {
			return err
		}
		if err := act(); err != nil {
			return err
		}
	}
	s.say("Now try the console yourself: preview a rebalance, or scan for big keys.")
	return pause(ctx, time.Until(end))
}

func (s Show) awaitHotKey(ctx context.Context, treatment hotkey.Treatment, news string) error {
	for deadline := time.Now().Add(maxHotKeyWait); time.Now().Before(deadline); {
		report, err := s.Admin.HotKeys(ctx, "")
		if err != nil {
			return err
		}
		if slices.ContainsFunc(report.Hot, func(key hotkey.Key) bool { return key.Name == hotKey && key.Treatment == treatment }) {
			s.say("%s", news)
			return nil
		}
		if err := pause(ctx, pollInterval); err != nil {
			return err
		}
	}
	s.say("%s was not %v within %v; the console shows what became of it.", hotKey, treatment, maxHotKeyWait)
	return nil
}

// addShard copies slowly enough to be watched. The viewer may have a job running, or abort
// this one, so a refusal is only told.
func (s Show) addShard(ctx context.Context, over time.Duration) error {
	request := admin.MoveRequest{Change: planning.Change{Add: &planning.AddShard{Name: addedShard}}}
	request.BytesPerSecond = int64(math.Ceil(movingBytes / max(over, time.Millisecond).Seconds()))
	started, err := admin.MoveRoute.Call(ctx, s.Admin, request)
	if err != nil {
		if ctx.Err() == nil {
			s.say("%s could not be added: %v", addedShard, err)
		}
		return ctx.Err()
	}
	s.say("%s is being added, under traffic.", addedShard)
	for {
		job, err := s.Admin.Job(ctx, started.Started) // It waits a moment.
		switch {
		case err != nil:
			return err
		case job.Outcome == nil:
			continue
		case job.Outcome.Problem != "":
			s.say("%s was not added: %s", addedShard, job.Outcome.Problem)
		default:
			s.say("%s has taken %d keys; their clients waited %v.", addedShard, job.Outcome.Keys, job.Outcome.Held.Round(100*time.Microsecond))
		}
		return nil
	}
}

func (s Show) say(format string, args ...any) { fmt.Fprintf(s.Out, format+"\n", args...) }

func pause(ctx context.Context, length time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(length):
		return nil
	}
}
