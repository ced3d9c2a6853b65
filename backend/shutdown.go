package backend

import (
	"errors"
	"time"

	"keyway/backend/internal/parse"
	"keyway/backend/internal/persist"
	"keyway/internal/eventloop"
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

// drainPollInterval is how often a shutdown looks whether the replicas have all.
const drainPollInterval = 5 * time.Millisecond

// shutdownOptions is SHUTDOWN's. A signal has none.
type shutdownOptions struct{ save, noSave, now, force bool }

func shutdown(c *client, args [][]byte) error {
	s := c.server
	var options shutdownOptions
	for o := parse.Options(args[1:]); o.More(); {
		switch {
		case !options.save && o.Flag("nosave"):
			options.noSave = true
		case !options.noSave && o.Flag("save"):
			options.save = true
		case o.Flag("now"):
			options.now = true
		case o.Flag("force"):
			options.force = true
		case len(args) == 2 && o.Flag("abort"):
			return resp.ServerError("ERR No shutdown in progress.")
		default:
			return command.ErrSyntax
		}
	}
	if s.scripts.isRunning() && !options.noSave {
		return s.scripts.run.kind().busyError()
	}
	s.logger.Info("shutting down at a client's request", "address", c.address())
	if err := s.saveAtShutdown(options); err != nil {
		s.logger.Error("the data could not be saved", "error", err)
		if !options.force {
			return resp.ServerError("ERR Errors trying to SHUTDOWN. Check logs.")
		}
	}
	c.closing = true
	s.stop(options)
	return nil
}

// requestStop may be called from any goroutine. It also ends a script or a load.
func (s *Server) requestStop() {
	s.isStopRequested.Store(true)
	s.clock.Post(func() {
		if !s.isStopping {
			s.exitErr = s.saveAtShutdown(shutdownOptions{})
			s.stop(shutdownOptions{})
		}
	})
}

// saveAtShutdown saves nothing from a keyspace that a script has left half done.
func (s *Server) saveAtShutdown(options shutdownOptions) error {
	if s.scripts.isRunning() {
		return nil
	}
	return s.storage.Finish(options.save || !options.noSave && len(s.settings.Storage.SaveRules) > 0)
}

// stop serves no further command, and ends the loop once the replicas have been sent
// the rest of the stream.
func (s *Server) stop(options shutdownOptions) {
	s.isStopping = true
	s.isStopRequested.Store(true)
	deadline := s.clock.Read() + time.Duration(s.settings.Replication.ShutdownSeconds)*time.Second
	var timer *eventloop.Timer
	timer = s.clock.NewTimer(func() {
		if options.now || s.clock.Elapsed >= deadline || s.replication.HasSentAll() {
			s.loop.Stop()
		} else {
			timer.Reset(drainPollInterval)
		}
	})
	timer.Reset(0)
}

// halt stops a store that could not start.
func (s *Server) halt(cause error) {
	if !errors.Is(cause, persist.ErrLoadAbandoned) {
		s.exitErr = cause
	}
	s.isStopping = true
	s.loop.Stop()
}
