package rig

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Keyway is a proxy with default settings but for these.
type Keyway struct {
	Program string
	// Loops is one for each of its cores, unless set.
	Loops int
	// Pool holds the pool's settings, one for each element, as YAML.
	Pool []string
	// BothCores lets it use the other core too.
	BothCores bool
	// IODriver, if set, outranks the -io-driver flag.
	IODriver string
	// Etcd is the address through which it joins a fleet, if it does.
	Etcd string
}

// Proxy is a running Keyway.
type Proxy struct {
	*Server
	Admin string
}

// StartKeyway runs a proxy on the measured core.
func (r *Rig) StartKeyway(ctx context.Context, k Keyway, shards []string) (Proxy, error) {
	port, adminPort, file, err := r.proxyPlaces()
	proxy := Proxy{Admin: "127.0.0.1:" + adminPort}
	config := fmt.Sprintf("loops: %d\npprof: true\nadmin: %s\ndata_dir: %s.data\npools:\n- listen: 127.0.0.1:%s\n", k.Loops, proxy.Admin, file, port)
	for _, setting := range k.Pool {
		config += "  " + setting + "\n"
	}
	config += "  shards:\n"
	for i, address := range shards {
		config += fmt.Sprintf("  - {name: s%d, primary: %q}\n", i, address)
	}
	if k.Etcd != "" {
		config += fmt.Sprintf("etcd: [%q]\n", k.Etcd)
	}
	if err = errors.Join(err, os.WriteFile(file, []byte(config), 0o600)); err != nil {
		return proxy, err
	}
	words := []string{k.Program, "--config", file}
	if k.IODriver != "" {
		words = append([]string{"env", "KEYWAY_IO_DRIVER=" + k.IODriver}, words...)
	}
	if k.BothCores {
		proxy.Server, err = r.StartOnBothCores(ctx, port, words...)
	} else {
		proxy.Server, err = r.Start(ctx, MeasuredCore, port, words[0], words[1:]...)
	}
	return proxy, err
}

// StartNutcracker runs twemproxy on the measured core, with Keyway's timeout and otherwise its defaults.
func (r *Rig) StartNutcracker(ctx context.Context, shards []string) (*Server, error) {
	program, err := exec.LookPath("nutcracker")
	if err != nil {
		if program, err = exec.LookPath("/usr/sbin/nutcracker"); err != nil {
			return nil, fmt.Errorf("install twemproxy (Debian: nutcracker): %w", err)
		}
	}
	port, statsPort, file, err := r.proxyPlaces()
	config := fmt.Sprintf("main:\n  listen: 127.0.0.1:%s\n  backlog: 4096\n  redis: true\n  timeout: 2000\n  servers:\n", port)
	for i, address := range shards {
		config += fmt.Sprintf("  - %s:1 s%d\n", address, i)
	}
	if err = errors.Join(err, os.WriteFile(file, []byte(config), 0o600)); err != nil {
		return nil, err
	}
	return r.Start(ctx, MeasuredCore, port, program, "-c", file, "-a", "127.0.0.1", "-s", statsPort, "-o", file+".log", "-p", file+".pid")
}

func (r *Rig) proxyPlaces() (port, secondPort, configFile string, err error) {
	port, err = FreePort()
	secondPort, secondErr := FreePort()
	return port, secondPort, filepath.Join(r.Dir, port+".yaml"), errors.Join(err, secondErr)
}
