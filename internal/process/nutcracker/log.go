package nutcracker

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"
)

// twemproxy's levels of verbosity.
const (
	maxVerbosity     = 11
	DefaultVerbosity = 5
	warnVerbosity    = 4
	debugVerbosity   = 7
)

// Log writes to a file, or to standard error, at a level that signals change.
type Log struct {
	path      string
	verbosity int
	level     slog.LevelVar

	mutex sync.Mutex
	file  *os.File
}

// OpenLog appends to path, or writes to standard error if path is empty.
func OpenLog(path string, verbosity int) (*Log, error) {
	l := &Log{path: path, file: os.Stderr}
	l.setVerbosity(verbosity)
	return l, l.reopen()
}

// Logger writes to the log.
func (l *Log) Logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: &l.level}))
}

func (l *Log) Write(line []byte) (int, error) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	return l.file.Write(line)
}

func (l *Log) reopen() error {
	if l.path == "" {
		return nil
	}
	file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	l.mutex.Lock()
	defer l.mutex.Unlock()
	if l.file != os.Stderr {
		l.file.Close()
	}
	l.file = file
	return nil
}

func (l *Log) setVerbosity(verbosity int) {
	switch l.verbosity = min(max(verbosity, 0), maxVerbosity); {
	case l.verbosity >= debugVerbosity:
		l.level.Set(slog.LevelDebug)
	case l.verbosity > warnVerbosity:
		l.level.Set(slog.LevelInfo)
	case l.verbosity == warnVerbosity:
		l.level.Set(slog.LevelWarn)
	default:
		l.level.Set(slog.LevelError)
	}
}

// FollowSignals takes twemproxy's signals until ctx ends: SIGHUP reopens the
// file, SIGTTIN and SIGTTOU raise and lower the verbosity, and SIGUSR1 and
// SIGUSR2 do nothing.
func (l *Log) FollowSignals(ctx context.Context) {
	signals := make(chan os.Signal, maxVerbosity)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGTTIN, syscall.SIGTTOU, syscall.SIGUSR1, syscall.SIGUSR2)
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case received := <-signals:
				l.onSignal(received)
			}
		}
	}()
}

func (l *Log) onSignal(received os.Signal) {
	switch received {
	case syscall.SIGHUP:
		if err := l.reopen(); err != nil {
			l.Logger().Error("cannot reopen the log file", "error", err)
		}
	case syscall.SIGTTIN:
		l.setVerbosity(l.verbosity + 1)
	case syscall.SIGTTOU:
		l.setVerbosity(l.verbosity - 1)
	}
	l.Logger().Info("received a signal", "signal", received.String(), "verbosity", l.verbosity)
}
