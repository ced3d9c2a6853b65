package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	"keyway/bench/internal/rig"
)

// startKeyway runs it with default settings but for these.
func (b *bench) startKeyway(ctx context.Context, loops int, limits string) (*rig.Server, error) {
	return b.startProxy(ctx, func(port, file string) (string, []string) {
		config := fmt.Sprintf("loops: %d\nadmin: off\ndata_dir: %s.data\npools:\n- listen: 127.0.0.1:%s\n  limits: [%s]\n  shards:\n", loops, file, port, limits)
		for i, shard := range b.shards {
			config += fmt.Sprintf("  - {name: s%d, primary: %q}\n", i, shard.Address())
		}
		return config, []string{b.keyway, "--config", file}
	})
}

// startNutcracker gives it the same timeout, and otherwise its defaults.
func (b *bench) startNutcracker(ctx context.Context) (*rig.Server, error) {
	program, err := exec.LookPath("nutcracker")
	if err != nil {
		if program, err = exec.LookPath("/usr/sbin/nutcracker"); err != nil {
			return nil, fmt.Errorf("install twemproxy (Debian: nutcracker): %w", err)
		}
	}
	statsPort, err := rig.FreePort()
	if err != nil {
		return nil, err
	}
	return b.startProxy(ctx, func(port, file string) (string, []string) {
		config := fmt.Sprintf("main:\n  listen: 127.0.0.1:%s\n  redis: true\n  timeout: 2000\n  servers:\n", port)
		for i, shard := range b.shards {
			config += fmt.Sprintf("  - %s:1 s%d\n", shard.Address(), i)
		}
		return config, []string{program, "-c", file, "-a", "127.0.0.1", "-s", statsPort, "-o", file + ".log", "-p", file + ".pid"}
	})
}

func (b *bench) startProxy(ctx context.Context, describe func(port, file string) (config string, command []string)) (*rig.Server, error) {
	port, err := rig.FreePort()
	if err != nil {
		return nil, err
	}
	file := filepath.Join(b.rig.Dir, port+".yaml")
	config, command := describe(port, file)
	if err := os.WriteFile(file, []byte(config), 0o600); err != nil {
		return nil, err
	}
	return b.rig.Start(ctx, rig.MeasuredCore, port, command[0], command[1:]...)
}
