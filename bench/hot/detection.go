package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os/exec"
	"regexp"
	"time"

	"golang.org/x/sync/errgroup"

	"keyway/bench/internal/rig"
	"keyway/hotkey"
)

const (
	zipfKeys = 1_000_000
	topKeys  = 20
)

func (b *bench) accuracy(ctx context.Context) error {
	b.Row("traffic\trequests/s\tkeys promoted\tof the true top %d", topKeys)
	uniform := func(keys int) func(*rand.Rand) int { return func(random *rand.Rand) int { return random.IntN(keys) } }
	return b.withPool(ctx, shape{shards: 4}, func(p *pool) error {
		for _, traffic := range []struct {
			name string
			draw func(*rand.Rand) int
		}{{"Zipf 0.99, a million keys", rig.Zipf(zipfKeys)}, {"uniform, a million keys", uniform(zipfKeys)}, {"uniform, 200 keys", uniform(200)}} {
			readers := &load{clients: 50, next: func(random *rand.Rand) []string { return []string{"GET", rig.Key(traffic.draw(random))} }}
			err := p.withProxy(ctx, hotkey.Split, func(through proxy) error {
				return readers.during(ctx, through.Address(), func() error {
					rate, _ := readers.observe(4 * time.Second)
					report, err := through.admin.HotKeys(ctx, "")
					found := 0
					for _, key := range report.Hot {
						if string(key.Name) < rig.Key(topKeys) {
							found++
						}
					}
					b.Row("%s\t%.0f\t%d\t%d", traffic.name, rate, len(report.Hot)+len(report.History), found)
					return err
				})
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// detectionCode matches all that runs only because keys are counted.
const detectionCode = `keyway/hotkey\.|\.sample$|finishFollowUp|noteBig|updateHeat`

// cost reads a CPU profile, since two runs differ by more than the cost.
func (b *bench) cost(ctx context.Context) error {
	b.Row("uniform GET\tdetection's part of the proxy's CPU time")
	return b.withPool(ctx, shape{shards: 4}, func(p *pool) error {
		for _, pipeline := range []int{1, 16, 128} {
			err := p.withProxy(ctx, hotkey.Split, func(through proxy) error {
				loading, stop := context.WithCancel(ctx)
				var load errgroup.Group
				load.Go(func() error {
					_, err := through.Measure(loading, rig.Load{Clients: 50, Pipeline: pipeline, Requests: 1 << 30, Keys: coldKeys, Args: []string{"-t", "GET"}})
					return err
				})
				profile, err := exec.CommandContext(ctx, "go", "tool", "pprof", "-top", "-nodefraction=0", "-focus", detectionCode,
					"http://"+through.admin.Address+"/debug/pprof/profile?seconds=8").Output()
				stop()
				_ = load.Wait() // It reports being stopped.
				share := regexp.MustCompile(`accounting for \S+, (\S+%) of (\S+) total`).FindSubmatch(profile)
				if share == nil {
					return fmt.Errorf("pprof printed %q: %w", profile, err)
				}
				b.Row("pipeline %d\t%s of %s", pipeline, share[1], share[2])
				return nil
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}
