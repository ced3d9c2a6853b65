package backend

import (
	"fmt"
	"slices"
	"time"

	"keyway/backend/internal/parse"
	"keyway/internal/redis/command"
)

func slowLogCommands() handlers {
	return handlers{"slowlog|get": slowLogGet, "slowlog|len": slowLogLen, "slowlog|reset": slowLogReset}
}

// An entry keeps only the beginning of a large request.
const (
	maxSlowArguments     = 32
	maxSlowArgumentBytes = 128
)

type slowLog struct {
	entries []slowEntry // oldest first
	nextID  int64
}

type slowEntry struct {
	id            int64
	at, took      time.Duration
	args          []string
	address, name string
}

func (l *slowLog) trim(maxEntries int64) {
	if excess := int64(len(l.entries)) - maxEntries; excess > 0 {
		clear(l.entries[:excess])
		l.entries = l.entries[excess:]
	}
}

func (s *Server) isSlow(took time.Duration) bool {
	limit := s.settings.SlowLogMicros
	return limit >= 0 && took.Microseconds() >= limit
}

// logSlowOnceServed takes each run of a command that blocks. It has one entry for them all, without the time in between.
func (c *client) logSlowOnceServed(args [][]byte, took time.Duration, isRetry bool) {
	w := c.wait
	if w.ran += took; len(w.Retry) == 0 { // It is never run again, but its entry needs the words.
		w.Retry, _ = cloneArgs(args)
	}
	if isRetry && !w.hasBlockedAgain {
		c.logSlowWait()
	}
}

func (c *client) logSlowWait() {
	if c.server.isSlow(c.wait.ran) {
		c.logSlow(c.wait.Retry, c.wait.ran)
	}
}

func (c *client) logSlow(args [][]byte, took time.Duration) {
	if c.Spec.Flags.Has(command.SkipSlowlog) {
		return
	}
	s, origin := c.server, c.origin()
	entry := slowEntry{s.slowLog.nextID, s.clock.Unix(), took, abridge(redacted(c.Spec.Name, args)), origin.address(), origin.name}
	s.slowLog.nextID++
	s.slowLog.entries = append(s.slowLog.entries, entry)
	s.slowLog.trim(s.settings.MaxSlowLogEntries)
}

func abridge(args [][]byte) (kept []string) {
	for index, arg := range args {
		switch {
		case index == maxSlowArguments-1 && len(args) > maxSlowArguments:
			return append(kept, fmt.Sprintf("... (%d more arguments)", len(args)-index))
		case len(arg) > maxSlowArgumentBytes:
			kept = append(kept, fmt.Sprintf("%s... (%d more bytes)", arg[:maxSlowArgumentBytes], len(arg)-maxSlowArgumentBytes))
		default:
			kept = append(kept, string(arg))
		}
	}
	return kept
}

func slowLogGet(c *client, args [][]byte) error {
	const defaultCount = 10
	entries, count := c.server.slowLog.entries, defaultCount
	if len(args) > 3 {
		return command.BadSubcommand(c.Spec, args)
	}
	if len(args) == 3 {
		var err error
		if count, err = parse.AtLeast(args[2], -1, "ERR count should be greater than or equal to -1"); err != nil {
			return err
		}
	}
	if count >= 0 && count < len(entries) {
		entries = entries[len(entries)-count:]
	}
	c.Reply.Array(len(entries))
	for _, entry := range slices.Backward(entries) {
		c.Reply.Array(6)
		c.Reply.Int64(entry.id)
		c.Reply.Int64(int64(entry.at / time.Second))
		c.Reply.Int64(entry.took.Microseconds())
		c.Reply.Strings(entry.args...)
		c.Reply.String(entry.address)
		c.Reply.String(entry.name)
	}
	return nil
}

func slowLogLen(c *client, _ [][]byte) error {
	c.Reply.Int(len(c.server.slowLog.entries))
	return nil
}

func slowLogReset(c *client, _ [][]byte) error {
	c.server.slowLog.entries = nil
	c.Reply.OK()
	return nil
}
