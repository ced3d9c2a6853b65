package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

// catchSignals must be called before the proxy can be seen to serve, or SIGHUP would end it.
func catchSignals() <-chan os.Signal {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGUSR2)
	return signals
}

func (r *running) handleSignals(ctx context.Context, signals <-chan os.Signal) {
	for {
		select {
		case <-ctx.Done():
			return
		case received := <-signals: // Each logs its outcome.
			if received == syscall.SIGHUP {
				_, _ = r.Reload(ctx)
			} else {
				_, _ = r.Upgrade(ctx)
			}
		}
	}
}
