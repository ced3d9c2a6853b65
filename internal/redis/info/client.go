package info

import (
	"cmp"
	"fmt"
	"time"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

// Client is a line of CLIENT LIST.
type Client struct {
	ID                                int64
	Address, LocalAddress             string
	FD                                int
	Name, LibraryName, LibraryVersion string
	User                              string
	Age, Idle                         time.Duration
	// Flags are Redis's letters, in its order.
	Flags    string
	Protocol resp.Protocol
	Database int
	Redirect int64

	Channels, Patterns, ShardChannels int
	// Queued is the number of commands in its transaction, or -1 without one.
	Queued, QueuedBytes int
	// LastCommand is nil before the first. Running are the arguments of one that is under way.
	LastCommand *command.Spec
	Running     [][]byte

	InputBytes, InputFreeBytes int
	OutputBytes, OutputChunks  int
	// IsBackedUp says that its socket takes no more output.
	IsBackedUp bool
	// HeldBytes is all the memory that is kept for it.
	HeldBytes int
}

// String ends with a newline. The fields about Redis's fixed reply buffer are 0, since a client has none.
func (c Client) String() string {
	lastCommand, argumentBytes := "NULL", 0
	if c.LastCommand != nil {
		lastCommand = c.LastCommand.Name
	}
	for _, arg := range c.Running {
		argumentBytes += len(arg)
	}
	return fmt.Sprintf("id=%d addr=%s laddr=%s fd=%d name=%s age=%d idle=%d flags=%s db=%d sub=%d psub=%d ssub=%d multi=%d "+
		"qbuf=%d qbuf-free=%d argv-mem=%d multi-mem=%d rbs=0 rbp=0 obl=0 oll=%d omem=%d tot-mem=%d events=%s "+
		"cmd=%s user=%s redir=%d resp=%d lib-name=%s lib-ver=%s\n",
		c.ID, c.Address, c.LocalAddress, c.FD, c.Name, c.Age/time.Second, c.Idle/time.Second, cmp.Or(c.Flags, "N"),
		c.Database, c.Channels, c.Patterns, c.ShardChannels, c.Queued,
		c.InputBytes, c.InputFreeBytes, argumentBytes, c.QueuedBytes, c.OutputChunks, c.OutputBytes, c.HeldBytes, Choose(c.IsBackedUp, "rw", "r"),
		lastCommand, c.User, c.Redirect, c.Protocol, c.LibraryName, c.LibraryVersion)
}
