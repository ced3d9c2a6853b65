package proxy

import (
	"bytes"
	"slices"

	"keyway/internal/command"
	"keyway/internal/resp"
)

// call is a command being dispatched. Its bytes belong to the client's input.
type call struct {
	spec    *command.Spec // nil for an unknown command
	args    [][]byte
	encoded []byte
}

// clone returns a call that owns its bytes.
func (cmd call) clone() call {
	cmd.encoded = bytes.Clone(cmd.encoded)
	cmd.args, _, _ = new(resp.RequestParser).Parse(cmd.encoded, make([][]byte, 0, len(cmd.args)))
	return cmd
}

// callOf makes a call of a command that is in the table.
func callOf(words []string) call {
	return call{spec: command.Lookup([]byte(words[0])), encoded: resp.AppendCommand(nil, words...)}.clone()
}

// words returns a copy of the arguments, to be edited and sent by a task.
func (cmd call) words() []string {
	words := make([]string, len(cmd.args))
	for i, arg := range cmd.args {
		words[i] = string(arg)
	}
	return words
}

// mayWrite reports whether a command's failure must say if it was applied.
func mayWrite(spec *command.Spec) bool {
	return spec.Flags.Has(command.Write) || !spec.Flags.Has(command.ReadOnly) &&
		(spec.HasKeys() || spec.Route == command.RouteTransaction || spec.Route == command.RoutePubSub)
}

// coversKeyspace reports whether a command reads or writes all keys at one instant.
func coversKeyspace(spec *command.Spec) bool {
	return spec.Route == command.RouteEveryShard && spec.Flags.Has(command.Write|command.ReadOnly) &&
		spec.Group != "scripting" && spec.Name != "scan"
}

// hidesKeys reports whether a command is a module's whose keys only a shard can find.
func hidesKeys(spec *command.Spec) bool {
	return spec.ID == command.Other && spec.Flags.Has(command.MovableKeys)
}

// isOpaque reports whether a command runs a script or a module's code, which the table says nothing about.
func isOpaque(spec *command.Spec) bool {
	return spec.ID == command.Other || spec.Group == "scripting" && spec.HasKeys()
}

// leavesDatabase reports whether a command names a database to put its key in.
func leavesDatabase(cmd call) bool {
	return cmd.spec.Name == "move" ||
		cmd.spec.Name == "copy" && slices.ContainsFunc(cmd.args[3:], func(arg []byte) bool { return command.Is(arg, "db") })
}
