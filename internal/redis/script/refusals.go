package script

import (
	"keyway/internal/redis/command"
	"keyway/internal/redis/resp"
)

// Redis's errors about scripts.
const (
	ErrNoScript         = resp.ServerError("NOSCRIPT No matching script. Please use EVAL.")
	ErrUnknownCommand   = resp.ServerError("ERR Unknown Redis command called from script")
	ErrNoFunction       = resp.ServerError("ERR Function not found")
	ErrUndeclaredWrites = resp.ServerError("ERR Can not execute a script with write flag using *_ro command.")
	ErrKilled           = resp.ServerError("ERR Script killed by user with SCRIPT KILL...")
	ErrUnkillable       = resp.ServerError("UNKILLABLE Sorry the script already executed write commands against the dataset. " +
		"You can either wait the script termination or kill the server in a hard way using the SHUTDOWN NOSAVE command.")
	ErrBusyWithScript   = resp.ServerError("BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE.")
	ErrBusyWithFunction = resp.ServerError("BUSY Redis is busy running a script. You can only call FUNCTION KILL or SHUTDOWN NOSAVE.")

	errWriteFromReadOnly = resp.ServerError("ERR Write commands are not allowed from read-only scripts.")
	errNotFromScript     = resp.ServerError("ERR This Redis command is not allowed from script")
	errArityFromScript   = resp.ServerError("ERR Wrong number of args calling Redis command from script")
)

// Writes reports whether a command is one that a read-only script may not call.
func Writes(spec *command.Spec) bool {
	return spec.Flags.Has(command.Write) || spec.Name == "publish" || spec.Name == "spublish" || spec.Name == "pfcount"
}

// Refusal says why no script, or no read-only one, may make a call with so many arguments. spec is nil for an unknown command.
func Refusal(spec *command.Spec, arguments int, readOnly bool) error {
	switch {
	case spec == nil:
		return ErrUnknownCommand
	case !spec.Accepts(arguments):
		return errArityFromScript
	case spec.Flags.Has(command.NoScript):
		return errNotFromScript
	case readOnly && Writes(spec):
		return errWriteFromReadOnly
	}
	return nil
}
