package backend

import (
	"keyway/backend/internal/commands"
	"keyway/backend/internal/keyspace"
	"keyway/backend/internal/persist"
	"keyway/backend/internal/settings"
	"keyway/internal/redis/command"
	"keyway/internal/redis/reply"
)

func storageCommands() handlers {
	return handlers{"save": save, "bgsave": saveInBackground, "lastsave": lastSave, "bgrewriteaof": rewriteLog, "shutdown": shutdown}
}

func (s *Server) openStorage() (*persist.Storage, error) {
	return persist.Open(persist.Options{
		Settings: &s.settings, Keyspace: s.keyspace, Scripts: s.scripts.engine, Clock: &s.clock, Logger: s.logger, Pacer: &s.pacer,
		IsStopRequested: &s.isStopRequested,
		NewReplayer:     func() func([][]byte) error { return s.newReplayer(0).apply },
		Origin:          func() persist.Origin { return s.replication.Origin() },
		OnSync:          s.acknowledgements.noteProgress,
	})
}

// recovered follows the loading of the files at the start.
func (s *Server) recovered(origin persist.Origin, err error) {
	if err != nil {
		s.halt(err)
		return
	}
	s.stats, s.keyspace.Stats = newStats(), keyspace.Stats{}
	s.replication.Start(origin)
}

// switchStorage does what new settings for files ask, before they are in force.
func (s *Server) switchStorage(wanted *settings.Storage) error {
	if wanted.AppendOnly == s.settings.Storage.AppendOnly {
		return s.storage.Reconfigure(wanted)
	}
	s.effects.Flush() // Those of a transaction so far belong to the old log.
	err := s.storage.Reconfigure(wanted)
	if !s.storage.HasLog() {
		for _, c := range s.clients {
			c.loggedUpTo = 0
		}
	}
	s.chooseTargets()
	return err
}

// save holds up only its caller.
func save(c *client, _ [][]byte) error {
	err := c.server.storage.Save(func(err error) {
		if c.wait != nil && c.Spec.Name == "save" {
			c.unblock(err)
		}
	})
	if err == nil {
		c.Block(commands.Wait{TimedOut: (*reply.Writer).OK, IsUninterruptible: true})
	}
	return err
}

func saveInBackground(c *client, args [][]byte) error {
	if len(args) > 2 || len(args) == 2 && !command.Is(args[1], "schedule") {
		return command.ErrSyntax
	}
	status, err := c.server.storage.SaveInBackground(c.transaction.state != executing)
	c.Reply.Status(status)
	return err
}

func rewriteLog(c *client, _ [][]byte) error {
	status, err := c.server.storage.RewriteLog(c.transaction.state != executing)
	c.Reply.Status(status)
	return err
}

func lastSave(c *client, _ [][]byte) error {
	c.Reply.Int64(c.server.storage.LastSave())
	return nil
}
