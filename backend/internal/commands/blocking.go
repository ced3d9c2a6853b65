package commands

import (
	"math"
	"time"

	"keyway/backend/internal/keyspace"
	"keyway/internal/redis/number"
	"keyway/internal/redis/reply"
	"keyway/internal/redis/resp"
)

// Wait says what a blocked command waits for.
type Wait struct {
	// Keys are awaited until one holds a value of the given Type.
	Keys [][]byte
	Type keyspace.Type
	// OrAnyChange also runs the command again if a key goes or changes type.
	OrAnyChange bool
	// Timeout is 0 for none.
	Timeout time.Duration
	// Retry is the request to run again, normally the same one.
	Retry [][]byte
	// RetryAfter, unless 0, runs it again after that time even if no key has changed.
	RetryAfter time.Duration
	// TimedOut writes the reply if nothing came. The default is a null array.
	TimedOut func(*reply.Writer)
	// IsUninterruptible is for a wait that only its own outcome may end.
	IsUninterruptible bool
}

const (
	errTimeoutNotFloat   = resp.ServerError("ERR timeout is not a float or out of range")
	errTimeoutNotInteger = resp.ServerError("ERR timeout is not an integer or out of range")
	errTimeoutNegative   = resp.ServerError("ERR timeout is negative")
	errTimeoutTooLong    = resp.ServerError("ERR timeout is out of range")
)

// ParseTimeoutSeconds reads a timeout that may have a fraction.
func (c *Context) ParseTimeoutSeconds(arg []byte) (time.Duration, error) {
	seconds, ok := number.ParseExtended(arg)
	if !ok {
		return 0, errTimeoutNotFloat
	}
	return c.timeoutOf(seconds.CeilMillis())
}

// ParseTimeoutMillis reads a timeout in whole milliseconds.
func (c *Context) ParseTimeoutMillis(arg []byte) (time.Duration, error) {
	millis, ok := resp.ParseInt(arg)
	if !ok {
		return 0, errTimeoutNotInteger
	}
	return c.timeoutOf(millis)
}

func (c *Context) timeoutOf(millis int64) (time.Duration, error) {
	const centuryMillis = 100 * 365 * 24 * 3600 * 1000 // well inside a Duration
	switch {
	case millis < 0:
		return 0, errTimeoutNegative
	case millis > math.MaxInt64-c.Keyspace.NowMillis:
		return 0, errTimeoutTooLong
	}
	return time.Duration(min(millis, centuryMillis)) * time.Millisecond, nil
}
