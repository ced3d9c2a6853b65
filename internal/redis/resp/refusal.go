package resp

import (
	"errors"
	"strings"
)

// IsRefusal reports whether err holds a server's error reply, rather than a failure to get any.
func IsRefusal(err error) bool {
	_, is := errors.AsType[ServerError](err)
	return is
}

// ErrorCode returns the first word of the error reply in err, or "".
func ErrorCode(err error) string {
	refusal, _ := errors.AsType[ServerError](err)
	code, _, _ := strings.Cut(string(refusal), " ")
	return code
}

// RefusalSays looks for a phrase in the error reply in err, in any case. It is for the
// errors that Redis gives no code of their own.
func RefusalSays(err error, phrase string) bool {
	refusal, _ := errors.AsType[ServerError](err)
	return strings.Contains(strings.ToLower(string(refusal)), strings.ToLower(phrase))
}

// IsDenial reports whether a server lacks a command, or keeps it from this user.
func IsDenial(err error) bool {
	return ErrorCode(err) == "NOPERM" || RefusalSays(err, "ERR unknown") || RefusalSays(err, "ERR unsupported")
}

// IsOutOfClients reports whether a server has turned a connection away because it is at its maxclients.
func IsOutOfClients(err error) bool { return RefusalSays(err, "ERR max number of clients") }

// IsBusy reports whether a server has refused a command because it is running a slow script.
func IsBusy(err error) bool { return ErrorCode(err) == "BUSY" }

// IsOutOfMemory reports whether a server has refused a command because it is at its maxmemory.
func IsOutOfMemory(err error) bool { return ErrorCode(err) == "OOM" }
