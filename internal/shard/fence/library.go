package fence

import (
	"cmp"
	"errors"
	"fmt"

	"keyway/internal/redis/override"
	"keyway/internal/redis/resp"
)

var (
	// ErrDenied is a server that has no FUNCTION command, or keeps it from this user.
	ErrDenied = errors.New("it denies FUNCTION")
	// ErrFull is a server at its maxmemory that does not let the limit be lifted for a moment.
	ErrFull = errors.New("it is full and denies CONFIG; raise its maxmemory a little")
)

// classify tells a server's refusal of FUNCTION from its other errors.
func classify(err error) error {
	if resp.IsDenial(err) {
		return fmt.Errorf("%w: %w", ErrDenied, err)
	}
	return err
}

// list returns Keyway's libraries, without their code, and the replies to any more questions.
func list(server *resp.Client, more ...[]string) (libraries, answers []resp.Value, err error) {
	replies, err := server.Pipeline(append([][]string{{"FUNCTION", "LIST", "LIBRARYNAME", libraryPrefix + "*"}}, more...)...)
	if err == nil {
		err = replies[0].Err()
	}
	if err != nil {
		return nil, nil, fmt.Errorf("reading the fence with FUNCTION LIST: %w", classify(err))
	}
	return replies[0].Elements, replies[1:], nil
}

func remove(server *resp.Client, library string) error {
	// A refusal means that somebody else has deleted it first.
	if reply, err := server.Do("FUNCTION", "DELETE", library); reply.Err() == nil {
		return err
	}
	return nil
}

// load stores a library, on a full server too: that is the very one to move keys from.
// Redis refuses FUNCTION LOAD there and has no way around it but to lift the limit.
func load(server *resp.Client, source string) error {
	command := []string{"FUNCTION", "LOAD", "REPLACE", source}
	_, err := server.Do(command...)
	if !resp.IsOutOfMemory(err) {
		return classify(err)
	}
	settings, failure := server.Do("CONFIG", "GET", "maxmemory")
	limit, found := settings.Field("maxmemory")
	switch {
	case failure != nil && settings.Err() == nil:
		return failure
	case !found:
		return fmt.Errorf("%w: %w", ErrFull, err)
	}
	reply, isLifted, err := override.WithoutMemoryLimit(server, limit.String(), command)
	if err == nil && !isLifted && reply.Err() != nil {
		return fmt.Errorf("%w: %w", ErrFull, reply.Err())
	}
	return cmp.Or(err, reply.Err())
}
