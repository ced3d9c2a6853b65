package resp

import (
	"cmp"
	"fmt"
	"time"
)

// Session is a [Client] that gives each round trip a time limit, and names the command in its errors.
type Session struct {
	*Client
	Timeout time.Duration
}

// Pipeline is [Client.Pipeline] within the time limit.
func (s Session) Pipeline(commands ...[]string) ([]Value, error) {
	if err := s.SetDeadline(time.Now().Add(s.Timeout)); err != nil {
		return make([]Value, len(commands)), err
	}
	return s.Client.Pipeline(commands...)
}

// Do returns the zero value with any error.
func (s Session) Do(args ...string) (Value, error) {
	replies, err := s.Pipeline(args)
	if err = cmp.Or(err, replies[0].Err()); err != nil {
		return Value{}, fmt.Errorf("%s: %w", args[0], err)
	}
	return replies[0], nil
}

// Info asks for some sections of INFO, or for the default ones.
func (s Session) Info(sections ...string) (Info, error) {
	reply, err := s.Do(append([]string{"INFO"}, sections...)...)
	return InfoFields(reply.String()), err
}

// Setting returns a value of CONFIG GET, or "" if the server does not tell.
func (s Session) Setting(name string) string {
	reply, _ := s.Do("CONFIG", "GET", name)
	value, _ := reply.Field(name)
	return value.String()
}
