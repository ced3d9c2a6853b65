package command

import (
	"errors"
	"fmt"
	"strings"
)

// ErrUnknown matches the error for a command that is not in the table.
var ErrUnknown = errors.New("unknown command")

// Error is the text of Redis's error reply to a command that cannot run.
type Error struct {
	text    string
	unknown bool
}

func (e *Error) Error() string { return e.text }

// Is lets [errors.Is] find [ErrUnknown].
func (e *Error) Is(target error) bool { return e.unknown && target == ErrUnknown }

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
	return &Error{text: text, unknown: true}
}

func unknownSubcommand(container *Spec, name []byte) error {
	return &Error{text: fmt.Sprintf("ERR unknown subcommand '%s'. Try %s HELP.", excerpt(name, quotedBytes), container.Title())}
}

// BadSubcommand returns the error for a subcommand with more arguments than it takes.
func BadSubcommand(spec *Spec, args [][]byte) error {
	return &Error{text: fmt.Sprintf("ERR unknown subcommand or wrong number of arguments for '%s'. Try %s HELP.",
		excerpt(args[1], quotedBytes), spec.Parent.Title())}
}

// WrongArity returns the error for a wrong number of arguments.
func WrongArity(spec *Spec) error {
	return &Error{text: "ERR wrong number of arguments for '" + spec.Name + "' command"}
}

// excerpt cuts text as Redis's messages do: at a limit, or at a zero byte.
func excerpt(text []byte, limit int) []byte { return Echoed(text[:min(len(text), limit)]) }

// byName is an open-addressed table of the top-level commands. It is sparse
// enough that nearly every lookup ends at its first slot.
var byName = func() (slots [2048]*Spec) {
	for spec := range All() {
		if spec.Parent == nil {
			slot := nameHash([]byte(spec.Name))
			for slots[slot%uint(len(slots))] != nil {
				slot++
			}
			slots[slot%uint(len(slots))] = spec
		}
	}
	return slots
}()

func nameHash(name []byte) (hash uint) {
	const caseBit, longestName = 0x20, 32
	for _, char := range name[:min(len(name), longestName)] {
		hash = hash*37 + uint(char|caseBit)
	}
	return hash
}

// Lookup returns the top-level command with a name in any case, or nil.
func Lookup(name []byte) *Spec {
	for slot := nameHash(name); ; slot++ {
		if spec := byName[slot%uint(len(byName))]; spec == nil || Is(name, spec.Name) {
			return spec
		}
	}
}

// Named returns the command with a full name such as "config|get", or nil.
func Named(name string) *Spec {
	top, sub, isSubcommand := strings.Cut(name, "|")
	spec := Lookup([]byte(top))
	if spec == nil || !isSubcommand {
		return spec
	}
	return spec.subcommand([]byte(sub))
}

func (s *Spec) subcommand(name []byte) *Spec {
	for _, sub := range s.Subcommands {
		if Is(name, sub.Name[len(s.Name)+1:]) {
			return sub
		}
	}
	return nil
}
