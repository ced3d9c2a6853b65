// Package demo plays a short story on a proxy, through its client and admin addresses
// alone: steady traffic, a key that turns hot and is split, a hot counter, a shard that is added,
// and a skew that is evened out.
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
	"keyway/internal/control/state"
)

// Config is the config file of the proxy to play on. It only detects hot keys at
// first, so that there is time to see what one does to its shard.
const Config = "pools:\n  - {name: demo, shard_persistence: off, hotkey: {mode: detect}}\n"

const (
	addedShard  = "shard-4"
	movingBytes = users * profileBytes / 5
	// beatsPerShow leaves about a third of the default time for trying the console after the story.
	beatsPerShow = 16
	longestBeat  = 15 * time.Second
	pollInterval = 100 * time.Millisecond
	// treatmentDelay is ample for a hot key to be found and treated.
	treatmentDelay = 2 * time.Second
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
		func() error { return s.showCounter(ctx, start) },
		func() error { return s.addShard(ctx, beat) },
		func() error { return s.showSkew(ctx, start, beat) },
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

// showCounter tells whatever is done about the counter, which depends on the mode that the viewer may have set.
func (s Show) showCounter(ctx context.Context, start func(crowd)) error {
	for _, c := range likers() {
		start(c)
	}
	if err := pause(ctx, treatmentDelay); err != nil {
		return err
	}
	report, err := s.Admin.HotKeys(ctx, "")
	if i := slices.IndexFunc(report.Hot, func(key hotkey.Key) bool { return key.Name == hotCounter }); i >= 0 {
		s.say("%s is a hot counter, with %.0f INCRs a second; its treatment is %q.", hotCounter, report.Hot[i].Writes, report.Hot[i].Treatment)
	} else if err == nil {
		s.say("%s is a counter that several clients raise at once.", hotCounter)
	}
	return err
}

func (s Show) addShard(ctx context.Context, over time.Duration) error {
	s.say("%s is being added, under traffic.", addedShard)
	outcome, err := s.move(ctx, planning.Change{Add: &planning.AddShard{Name: addedShard}}, movingBytes, over)
	switch {
	case err != nil:
	case outcome.Problem != "":
		s.say("%s was not added: %s", addedShard, outcome.Problem)
	default:
		s.say("%s has taken %d keys; their clients waited %v.", addedShard, outcome.Keys, outcome.Held.Round(100*time.Microsecond))
	}
	return err
}

// move copies slowly enough to be watched. The viewer may have a job running, or abort
// this one, so a refusal is only the outcome's problem.
func (s Show) move(ctx context.Context, change planning.Change, bytes int64, over time.Duration) (state.Outcome, error) {
	change.BytesPerSecond = int64(math.Ceil(float64(bytes) / max(over, time.Millisecond).Seconds()))
	started, err := admin.MoveRoute.Call(ctx, s.Admin, admin.MoveRequest{Change: change})
	if err != nil {
		return state.Outcome{Problem: err.Error()}, ctx.Err()
	}
	for started.Job != 0 {
		job, err := s.Admin.Job(ctx, started.Started) // It waits a moment.
		if err != nil {
			return state.Outcome{}, err
		}
		if job.Outcome != nil {
			return *job.Outcome, nil
		}
	}
	return state.Outcome{Problem: "nothing needs to move"}, nil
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
