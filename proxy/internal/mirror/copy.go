// Package mirror compares a mirror's replies with those of the first pool, and keeps the
// tally. Choosing the commands and sending them is the proxy's job.
package mirror

import (
	"keyway/internal/command"
	"keyway/internal/resp"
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

// AsRemoval turns SPOP into SREM, since the mirror would draw other members.
func (c Copy) AsRemoval() []byte {
	popped, err := resp.Decode(c.Reply)
	if members := leaves(nil, popped); err == nil && !popped.Null && len(members) > 0 {
		return resp.AppendCommand(nil, append([]string{"SREM", string(c.Args()[1])}, members...)...)
	}
	return c.Encoded
}
