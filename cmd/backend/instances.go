package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"

	"golang.org/x/sync/errgroup"

	"keyway/backend"
)

const maxInstances = 1024

// runInstances runs this program once for each instance. They stand or fall
// together, so that whatever supervises this process sees a failure.
func (l *launch) runInstances(ctx context.Context, config backend.Config) error {
	if l.instances < 1 || l.instances > maxInstances {
		return fmt.Errorf("--instances must be between 1 and %d", maxInstances)
	}
	program, err := os.Executable()
	if err != nil {
		return err
	}
	commandLines := make([][]string, l.instances)
	for index := range commandLines {
		if commandLines[index], err = l.instanceFlags(config, index); err != nil {
			return err
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	for index, flags := range commandLines {
		group.Go(func() error {
			if err := runInstance(ctx, program, flags); err != nil {
				return fmt.Errorf("instance %d of %d: %w", index+1, l.instances, err)
			}
			return nil
		})
	}
	return group.Wait()
}

// runInstance returns nil for an instance that has stopped in good order, and an error
// for one that has failed, even while stopping: its data may not be saved.
func runInstance(ctx context.Context, program string, flags []string) error {
	cmd := exec.CommandContext(ctx, program, flags...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	// No SIGKILL follows, since the last save may take any time.
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.Env = append(os.Environ(), lifelineVariable+"=stdin")
	if _, err := cmd.StdinPipe(); err != nil {
		return err
	}
	err := cmd.Run()
	if ctx.Err() != nil && (errors.Is(err, ctx.Err()) || diedOfStopSignal(err)) {
		return nil
	}
	return err
}

// diedOfStopSignal is true of an instance that was told to stop before it had begun
// to serve or after it had finished, when it catches no signal.
func diedOfStopSignal(err error) bool {
	exit, ok := errors.AsType[*exec.ExitError](err)
	if !ok {
		return false
	}
	status, ok := exit.Sys().(syscall.WaitStatus)
	return ok && (status.Signal() == syscall.SIGTERM || status.Signal() == syscall.SIGINT)
}

// lifelineVariable tells an instance that its input is a pipe from its parent.
const lifelineVariable = "KEYWAY_BACKEND_LIFELINE"

// withLifeline ends an instance's context when its parent is gone, even by kill -9.
func withLifeline(ctx context.Context) context.Context {
	if os.Getenv(lifelineVariable) == "" {
		return ctx
	}
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		_, _ = os.Stdin.Read(make([]byte, 1)) // Nothing is ever written, so any return is the end.
	}()
	return ctx
}

// instanceFlags repeats the command line, and overrides what instances cannot share.
func (l *launch) instanceFlags(config backend.Config, index int) ([]string, error) {
	flags := []string{"--config=" + l.file}
	for _, override := range l.overrides {
		flags = append(flags, "--"+override.Name+"="+override.Value)
	}
	var port string // names the instance
	for _, name := range []string{"port", "tls-port"} {
		if first := valueOf(config, name); first != "0" {
			own, err := portAfter(first, index)
			if err != nil {
				return nil, fmt.Errorf("--%s: %w", name, err)
			}
			flags, port = append(flags, "--"+name+"="+own), cmp.Or(port, own)
		}
	}
	if port == "" {
		return nil, errors.New("--instances needs a first --port or --tls-port other than 0")
	}
	flags = append(flags, "--dir="+filepath.Join(valueOf(config, "dir"), port))
	if path := valueOf(config, "unixsocket"); path != "" {
		flags = append(flags, "--unixsocket="+path+"."+port)
	}
	if address := valueOf(config, "metrics-addr"); address != "" {
		host, metricsPort, err := net.SplitHostPort(address)
		if err == nil {
			metricsPort, err = portAfter(metricsPort, index)
		}
		if err != nil {
			return nil, fmt.Errorf("--metrics-addr: %w", err)
		}
		flags = append(flags, "--metrics-addr="+net.JoinHostPort(host, metricsPort))
	}
	return flags, nil
}

func portAfter(first string, offset int) (string, error) {
	port, err := strconv.Atoi(first)
	if err != nil || port+offset > math.MaxUint16 {
		return "", fmt.Errorf("%s is not a port with room for every instance after it", first)
	}
	return strconv.Itoa(port + offset), nil
}
