package command

import (
	"errors"
	"fmt"
)

// ErrUnknown matches the error for a command that is not in the table.
var ErrUnknown = errors.New("unknown command")

// callError is the text of Redis's error reply to a command that cannot run.
type callError struct {
	text    string
	unknown bool
}

func (e *callError) Error() string { return e.text }

// Is lets [errors.Is] find [ErrUnknown].
func (e *callError) Is(target error) bool { return e.unknown && target == ErrUnknown }

// Resolve returns the command, or subcommand, that args call. With a wrong
// number of arguments it returns the command as well as the error.
func Resolve(args [][]byte) (*Spec, error) {
	spec := Lookup(args[0])
	if spec == nil {
		return nil, Unknown(args)
	}
	if spec.Subcommands != nil && len(args) > 1 {
		container := spec
		if spec = container.subcommand(args[1]); spec == nil {
			return nil, unknownSubcommand(container, args[1])
		}
	}
	if !spec.Accepts(len(args)) {
		return spec, WrongArity(spec)
	}
	return spec, nil
}

// quotedBytes bounds how much of a request an error repeats.
const quotedBytes = 128

// Unknown returns the error for a command, or subcommand, that a server does not have.
func Unknown(args [][]byte) error {
	if container := Lookup(args[0]); container != nil && container.Subcommands != nil && len(args) > 1 {
		return unknownSubcommand(container, args[1])
	}
	var quoted []byte
	for _, arg := range args[1:] {
		if len(quoted) >= quotedBytes {
			break
		}
		quoted = fmt.Appendf(quoted, "'%s' ", excerpt(arg, quotedBytes-len(quoted)))
	}
	text := fmt.Sprintf("ERR unknown command '%s', with args beginning with: %s", excerpt(args[0], quotedBytes), quoted)
	return &callError{text: text, unknown: true}
}

func unknownSubcommand(container *Spec, name []byte) error {
	return &callError{text: fmt.Sprintf("ERR unknown subcommand '%s'. Try %s HELP.", excerpt(name, quotedBytes), container.Title())}
}

// BadSubcommand returns the error for a subcommand with more arguments than it takes.
func BadSubcommand(spec *Spec, args [][]byte) error {
	return &callError{text: fmt.Sprintf("ERR unknown subcommand or wrong number of arguments for '%s'. Try %s HELP.",
		excerpt(args[1], quotedBytes), spec.Parent.Title())}
}

// WrongArity returns the error for a wrong number of arguments.
func WrongArity(spec *Spec) error {
	return &callError{text: "ERR wrong number of arguments for '" + spec.Name + "' command"}
}

// excerpt cuts text as Redis's messages do: at a limit, or at a zero byte.
func excerpt(text []byte, limit int) []byte { return Echoed(text[:min(len(text), limit)]) }
