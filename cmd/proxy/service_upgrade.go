package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"keyway/internal/control/admin"
	"keyway/internal/process/handover"
	"keyway/proxy"
)

const (
	// successorTimeout bounds a new process's start, and handOverTimeout the clients' move to it.
	successorTimeout = time.Minute
	handOverTimeout  = 10 * time.Second

	// These start the names of inherited files, which end with a path, an address, or a claimant and its pool.
	lockPrefix     = "lock "
	adminPrefix    = "admin "
	listenerPrefix = "pool "
	peerPrefix     = "peer "
)

// Upgrade starts a successor, and stops this process once that has its clients.
func (r *running) Upgrade(ctx context.Context) (upgraded admin.Upgraded, err error) {
	r.changing.Lock()
	defer r.changing.Unlock()
	if r.load == nil || r.lifetime.Err() != nil {
		return upgraded, errUnchangeable
	}
	successor, err := r.startSuccessor(r.lifetime)
	if err != nil {
		return upgraded, r.refuse("no upgrade; this process goes on", err)
	}
	defer func() {
		if r.lifetime.Err() != nil { // The proxy has been told to stop, whichever process it is.
			_ = syscall.Kill(successor.PID, syscall.SIGTERM)
		}
		r.stop()
	}()
	defer successor.Close()
	upgraded.PID = successor.PID
	_, _ = daemon.SdNotify(false, fmt.Sprint("MAINPID=", successor.PID)) // Only systemd listens.
	if r.adminListener != nil {
		r.adminListener.Close()
	}
	ctx, cancel := context.WithTimeout(ctx, handOverTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, successor.Close)()
	err = r.server.HandOver(ctx, func(client proxy.Handover, socket *os.File) error {
		upgraded.Clients++
		return handover.Pass(successor, client, socket)
	})
	if err != nil {
		return upgraded, r.refuse("the new process has not taken every client", err)
	}
	r.logger.Info("handed over", "pid", upgraded.PID, "clients", upgraded.Clients)
	return upgraded, nil
}

func (r *running) startSuccessor(ctx context.Context) (successor *handover.Peer, err error) {
	if os.Getpid() == 1 {
		return nil, errors.New("a container ends with its first process, so replace the container instead")
	}
	lock, resume, err := r.plane.HandOver()
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			resume()
		}
	}()
	files := map[string]*os.File{}
	listeners, err := r.server.Listeners()
	for address, file := range listeners {
		defer file.Close()
		files[listenerPrefix+address] = file
	}
	sockets, failure := r.plane.SuccessorSockets()
	for name, file := range sockets {
		defer file.Close()
		files[peerPrefix+name] = file
	}
	if err = errors.Join(err, failure); err == nil && r.adminListener != nil {
		files[adminPrefix+r.config.Admin], err = r.adminListener.File()
		defer files[adminPrefix+r.config.Admin].Close()
	}
	if err != nil {
		return nil, err
	}
	if lock != nil {
		files[lockPrefix+r.config.DataDir] = lock
	}
	ctx, cancel := context.WithTimeoutCause(ctx, successorTimeout, fmt.Errorf("it was not ready within %v", successorTimeout))
	defer cancel()
	if successor, err = handover.Start(ctx, files); err != nil {
		return nil, fmt.Errorf("starting %s: %w", os.Args[0], err)
	}
	return successor, nil
}

// takeOver adopts the predecessor's clients until that has passed its last.
func (r *running) takeOver(ctx context.Context) {
	defer r.predecessor.Close()
	defer context.AfterFunc(ctx, r.predecessor.Close)()
	for {
		client, socket, err := handover.Receive[proxy.Handover](r.predecessor)
		if err != nil {
			return
		}
		if err := r.server.TakeOver(client, socket); err != nil {
			r.logger.Warn("a client of the former process is disconnected", "error", err)
		}
	}
}

// inheritedAs returns the predecessor's files whose names have a prefix, by the rest of those.
func (s *service) inheritedAs(prefix string) map[string]*os.File {
	files := map[string]*os.File{}
	for name, file := range s.inherited {
		if rest, found := strings.CutPrefix(name, prefix); found {
			files[rest] = file
		}
	}
	return files
}
