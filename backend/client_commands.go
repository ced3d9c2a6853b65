package backend

import (
	"keyway/backend/internal/parse"
	"keyway/internal/redis/command"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
)

func clientCommands() handlers {
	return handlers{
		"client|id":      clientID,
		"client|getname": clientGetName,
		"client|setname": clientSetName,
		"client|setinfo": clientSetInfo,
		"client|info":    clientInfo,
		"client|list":    clientList,
		"client|kill":    clientKill,
		"client|reply":   clientReply,
		"client|unblock": clientUnblock,
		"client|pause":   clientPause,
		"client|unpause": clientUnpause,
		"client|no-evict": func(c *client, args [][]byte) error {
			defer c.exemptIfDue()
			return c.setSwitch(&c.noEvict, args[2])
		},
		"client|no-touch": func(c *client, args [][]byte) error { return c.setSwitch(&c.noTouch, args[2]) },
	}
}

func clientID(c *client, _ [][]byte) error {
	c.Reply.Int64(c.id)
	return nil
}

func clientGetName(c *client, _ [][]byte) error {
	c.Reply.BulkOrNull([]byte(c.name), c.name != "")
	return nil
}

func clientSetName(c *client, args [][]byte) error {
	if !command.IsPlainWord(args[2]) {
		return command.ErrClientName
	}
	c.name = string(args[2])
	c.Reply.OK()
	return nil
}

func clientSetInfo(c *client, args [][]byte) error {
	attribute := &c.libraryName
	switch {
	case command.Is(args[2], "lib-ver"):
		attribute = &c.libraryVersion
	case !command.Is(args[2], "lib-name"):
		return reply.Errorf("ERR Unrecognized option '%s'", command.Echoed(args[2]))
	}
	if !command.IsPlainWord(args[3]) {
		return reply.Errorf("ERR %s cannot contain spaces, newlines or special characters.", args[2])
	}
	*attribute = string(args[3])
	c.Reply.OK()
	return nil
}

func (c *client) setSwitch(setting *bool, arg []byte) error {
	if !command.Is(arg, "on") && !command.Is(arg, "off") {
		return command.ErrSyntax
	}
	*setting = command.Is(arg, "on")
	c.Reply.OK()
	return nil
}

func clientReply(c *client, args [][]byte) error {
	switch {
	case command.Is(args[2], "on"):
		c.replyMode = replyOn
		c.Reply.OK()
	case command.Is(args[2], "off"):
		c.replyMode = replyOff
	case !command.Is(args[2], "skip"):
		return command.ErrSyntax
	case c.replyMode != replyOff:
		c.replyMode = replySkipNext
	}
	return nil
}

func clientUnblock(c *client, args [][]byte) error {
	var cause error
	switch {
	case len(args) > 4:
		return command.BadSubcommand(c.Spec, args)
	case len(args) == 3 || command.Is(args[3], "timeout"):
	case command.Is(args[3], "error"):
		cause = resp.ServerError("UNBLOCKED client unblocked via CLIENT UNBLOCK")
	default:
		return resp.ServerError("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")
	}
	id, err := parse.Int(args[2])
	if err != nil {
		return err
	}
	target := c.server.clients[id]
	isBlocked := target != nil && target.wait != nil && !target.wait.IsUninterruptible
	if isBlocked {
		target.unblock(cause)
	}
	c.Reply.Flag(isBlocked)
	return nil
}
