// Package override changes a server's setting for a while, without undoing what an operator sets meanwhile.
//
// Redis has no conditional CONFIG SET. So each one goes in the same write as a CONFIG GET, which
// shows what it has replaced. If that was somebody else's value, it is back a round trip later.
package override

import (
	"cmp"
	"fmt"
	"strconv"

	"keyway/internal/redis/resp"
)

// LiftedMemoryBytes is a maxmemory that limits nothing. Unlike 0, it cannot be mistaken for an operator's.
const LiftedMemoryBytes = 1 << 50

var lifted = strconv.FormatInt(LiftedMemoryBytes, 10)

// Server sends commands in one write, and as a rule runs no other client's between them.
type Server interface {
	Pipeline(commands ...[]string) ([]resp.Value, error)
}

// Setting is one of CONFIG SET. Without an Original, nothing is put back.
type Setting struct {
	Name, Original, Temporary string
}

// Apply sets the temporary value, and takes the one that it replaces for the original.
func (s *Setting) Apply(server Server) error {
	replaced, err := s.swap(server, s.Temporary)
	s.Original = cmp.Or(replaced, s.Original)
	return err
}

// Undo puts the original back, if the server still has the temporary value.
func (s *Setting) Undo(server Server) (undone bool, err error) {
	if s.Original == "" || s.Original == s.Temporary {
		return false, nil
	}
	replies, err := server.Pipeline(s.get())
	if err != nil || cmp.Or(s.valueIn(replies[0]), s.Temporary) != s.Temporary {
		return false, err
	}
	err = s.replace(server, s.Temporary, s.Original)
	return err == nil, err
}

// WithoutMemoryLimit runs one command with maxmemory lifted. limit is the value last read. It follows in the
// same write, so the server gets it even if this process dies. isLifted is false if the server refused that.
func WithoutMemoryLimit(server Server, limit string, command []string) (reply resp.Value, isLifted bool, err error) {
	if limit == lifted { // Another process has lifted it just now, and will put it back.
		replies, err := server.Pipeline(command)
		return replies[0], true, err
	}
	s := Setting{Name: "maxmemory", Original: limit, Temporary: lifted}
	replies, err := server.Pipeline(s.get(), s.set(s.Temporary), command, s.get(), s.set(s.Original))
	before, change, reply, after, restoration := replies[0], replies[1], replies[2], replies[3], replies[4]
	if err != nil || change.Err() != nil {
		return reply, false, err
	}
	if err := restoration.Err(); err != nil {
		return reply, true, err
	}
	for _, seen := range []string{s.valueIn(after), s.valueIn(before)} {
		if seen != "" && seen != s.Original {
			return reply, true, s.replace(server, s.Original, seen)
		}
	}
	return reply, true, nil
}

// replace follows a value of ours with another, unless somebody else's has come between.
func (s *Setting) replace(server Server, ours, next string) error {
	for {
		replaced, err := s.swap(server, next)
		if err != nil || replaced == "" || replaced == ours || replaced == next {
			return err
		}
		ours, next = next, replaced
	}
}

func (s *Setting) swap(server Server, value string) (replaced string, err error) {
	replies, err := server.Pipeline(s.get(), s.set(value))
	if err = cmp.Or(err, replies[1].Err()); err != nil {
		return "", fmt.Errorf("CONFIG SET %s: %w", s.Name, err)
	}
	return s.valueIn(replies[0]), nil
}

func (s *Setting) get() []string { return []string{"CONFIG", "GET", s.Name} }

func (s *Setting) set(value string) []string { return []string{"CONFIG", "SET", s.Name, value} }

// valueIn returns "" if the server does not tell, or if a lifted limit hides the value.
func (s *Setting) valueIn(reply resp.Value) string {
	if value, _ := reply.Field(s.Name); value.String() != lifted {
		return value.String()
	}
	return ""
}
