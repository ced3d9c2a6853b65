// Package mirror repeats a share of a pool's commands on another pool, and compares the replies.
// Each loop's [Copier] chooses and copies commands. The pool's one [Feed] sends them, off the loops,
// once a [Separation] has shown that the two pools share no server.
package mirror

import (
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

// Copy is a command that is repeated on the mirror.
type Copy struct {
	Spec    *command.Spec
	Encoded []byte
	// Place is that of its result in the reply to EXEC.
	Place int
	// KeptKeys numbers the keys that are left of a fan-out, if some were cut out.
	KeptKeys []int
	// Reply is the first pool's, or nil if there was no room for it.
	Reply []byte
}

// Args decodes the command.
func (c Copy) Args() [][]byte {
	args, _, _ := new(resp.RequestParser).Parse(c.Encoded, nil)
	return args
}

// asRemoval turns SPOP into SREM, since the mirror would draw other members.
func (c Copy) asRemoval() []byte {
	popped, err := resp.Decode(c.Reply)
	if members := leaves(nil, popped); err == nil && !popped.Null && len(members) > 0 {
		return resp.AppendCommand(nil, append([]string{"SREM", string(c.Args()[1])}, members...)...)
	}
	return c.Encoded
}
