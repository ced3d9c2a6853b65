package backend

import (
	"keyway/internal/command"
	"keyway/internal/resp"
)

// Redis's error replies that several families share.
const (
	errSyntax      = command.ErrSyntax
	errNotInteger  = command.ErrNotInteger
	errNotPositive = resp.ServerError("ERR value is out of range, must be positive")
	errNotFloat    = resp.ServerError("ERR value is not a valid float")
	errNotFinite   = resp.ServerError("ERR increment would produce NaN or Infinity")
	errOverflow    = resp.ServerError("ERR increment or decrement would overflow")
	errTooFewKeys  = resp.ServerError("ERR Number of keys can't be greater than number of args")
	errCountTooLow = resp.ServerError("ERR COUNT must be > 0")
	errNoSuchKey   = resp.ServerError("ERR no such key")
	errTooLong     = resp.ServerError("ERR string exceeds maximum allowed size (proto-max-bulk-len)")
	errOutOfMemory = resp.ServerError("OOM command not allowed when used memory > 'maxmemory'.")
)
