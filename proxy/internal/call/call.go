// Package call holds a command on its way through the proxy, and its footprint: which keys
// it names, and whether it writes, blocks or runs a script. The footprint of EXEC is that of
// its transaction, so no feature has to unpack one.
package call

import (
	"bytes"
	"cmp"
	"iter"
	"slices"

	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

// Call is one command. Unless it comes from [New] or [Call.Clone], its bytes belong to the
// client's input and are valid only while it is dispatched.
type Call struct {
	Spec    *command.Spec // nil for an unknown command
	Args    [][]byte
	Encoded []byte
	// Queued are the commands that EXEC runs. They own their bytes.
	Queued []*Call
	// AtProxy marks a queued command that touches no data, and that no shard sees.
	AtProxy bool
	// InPlace marks a queued SCAN that the proxy runs at its place among the others, with the whole pool claimed.
	InPlace bool
	// Script is set if the proxy evaluates the script or function that the command calls.
	Script *Script
	// Generated marks a script that the proxy has written, and that is no client's to call.
	Generated bool

	located bool
	keys    []int // valid if located
}

// Script is one that the proxy evaluates.
type Script struct {
	// Source is the script's, or that of the function's library.
	Source string
	// Keys are those that it is known to use besides the declared ones. Widens says that it may come upon any other.
	Keys   [][]byte
	Widens bool
	// IsPinnable says that it would run on the shard if its keys stayed together.
	IsPinnable bool
	// Name is its digest or its function's name.
	Name string
	// Met, unless nil, is told of each key that it uses.
	Met func(key []byte)
}

// ScriptName returns the digest or the function's name of a call that runs a script, as far as that is known without hashing.
func (c *Call) ScriptName() string {
	switch {
	case c.Script != nil:
		return c.Script.Name
	case Has(c.Spec, ByDigest|CallsFunction):
		return string(command.Echoed(c.Args[1][:min(len(c.Args[1]), maxScriptNameBytes)]))
	}
	return ""
}

const maxScriptNameBytes = 64

// ScriptArguments returns the KEYS and ARGV of a call that runs a script. If its number of keys is not valid, both are nil.
func (c *Call) ScriptArguments() (keys, arguments [][]byte) {
	const first = 3
	count, ok := resp.ParseInt(c.Args[2])
	if !ok || count < 0 || count > int64(len(c.Args)-first) {
		return nil, nil
	}
	return c.Args[first : first+count], c.Args[first+count:]
}

// New makes a call of the proxy's own.
func New(words ...string) *Call { return Resolve(resp.AppendCommand(nil, words...)) }

// Resolve is [Decode] for a command that is yet to be looked up.
func Resolve(encoded []byte) *Call {
	c := Decode(nil, encoded)
	c.Spec, _ = command.Resolve(c.Args)
	c.Spec = cmp.Or(c.Spec, command.ByID(command.Other))
	return c
}

// Transaction makes the EXEC of some commands.
func Transaction(queued ...*Call) *Call {
	return &Call{Spec: Exec, Args: exec.Args, Encoded: exec.Encoded, Queued: queued}
}

// Rehearsal is a [Transaction] that ends with DISCARD. Its reply is EXEC's if the shard refuses to queue a command.
func Rehearsal(queued ...*Call) *Call {
	c := Transaction(queued...)
	c.Args, c.Encoded = discard.Args, discard.Encoded
	return c
}

var exec, discard = New("EXEC"), New("DISCARD")

// IsRehearsal tells a [Rehearsal] from a transaction.
func (c *Call) IsRehearsal() bool { return bytes.Equal(c.Encoded, discard.Encoded) }

// Decode makes a call that refers to an encoded command.
func Decode(spec *command.Spec, encoded []byte) *Call {
	args, _, _ := new(resp.RequestParser).Parse(encoded, nil)
	return &Call{Spec: spec, Args: args, Encoded: encoded}
}

// Reset makes c another command, without allocating.
func (c *Call) Reset(spec *command.Spec, args [][]byte, encoded []byte) {
	c.Spec, c.Args, c.Encoded, c.Queued, c.located = spec, args, encoded, nil, false
}

// Clone returns a call that owns its bytes.
func (c *Call) Clone() *Call {
	clone := &Call{Spec: c.Spec, Encoded: bytes.Clone(c.Encoded), Queued: c.Queued}
	clone.Args, _, _ = new(resp.RequestParser).Parse(clone.Encoded, make([][]byte, 0, len(c.Args)))
	if c.located {
		clone.keys, clone.located = slices.Clone(c.keys), true
	}
	return clone
}

// Words returns a copy of the arguments, to be edited and sent.
func (c *Call) Words() []string {
	words := make([]string, len(c.Args))
	for i, arg := range c.Args {
		words[i] = string(arg)
	}
	return words
}

// KeyIndexes returns the positions of the keys in Args, which are found on first use.
// The caller must not change them.
func (c *Call) KeyIndexes() []int {
	if !c.located {
		c.keys, c.located = c.Spec.KeyIndexes(c.keys[:0], c.Args), true
	}
	return c.keys
}

// Commands yields the queued commands for EXEC, and otherwise the call itself.
func (c *Call) Commands() iter.Seq[*Call] {
	return func(yield func(*Call) bool) {
		commands := []*Call{c}
		if c.Spec == Exec {
			commands = c.Queued
		}
		for _, each := range commands {
			if !yield(each) {
				return
			}
		}
	}
}

// Keys yields each key of [Call.Commands], with the command that names it.
func (c *Call) Keys() iter.Seq2[*Call, []byte] {
	return func(yield func(*Call, []byte) bool) {
		for each := range c.Commands() {
			for _, index := range each.KeyIndexes() {
				if !yield(each, each.Args[index]) {
					return
				}
			}
		}
	}
}

// Writes reports whether any of [Call.Commands] may write.
func (c *Call) Writes() bool {
	if c.Spec != Exec {
		return MayWrite(c.Spec)
	}
	return !c.IsRehearsal() && slices.ContainsFunc(c.Queued, func(queued *Call) bool { return !queued.AtProxy && MayWrite(queued.Spec) })
}

// Blocks reports whether the command waits, if need be, for a time that it names.
func (c *Call) Blocks() bool { return c.Spec.Route == command.RouteBlocking && c.TimeoutIndex() > 0 }

// TimeoutIndex returns the position of a blocking command's timeout, or 0.
func (c *Call) TimeoutIndex() int {
	switch {
	case c.Spec.ID == command.Other:
		return 0
	case c.Spec.Group == "stream":
		return command.StreamOptions(c.Args).Block
	case c.Spec.Flags.Has(command.MovableKeys): // BLMPOP and BZMPOP
		return 1
	}
	return len(c.Args) - 1
}

// LeavesDatabase reports whether the command names a database to put its key in.
func (c *Call) LeavesDatabase() bool {
	return c.Spec == Move || c.Spec == Copy && slices.ContainsFunc(c.Args[3:], func(arg []byte) bool { return command.Is(arg, "db") })
}

// EncodedSize is the number of bytes that args take in a canonical request.
func EncodedSize(args [][]byte) (size int) {
	for _, arg := range args {
		size += len("$0\r\n\r\n") + len(arg)
		for length := len(arg); length >= 10; length /= 10 {
			size++
		}
	}
	return size
}
