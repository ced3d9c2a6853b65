package command

import (
	"bytes"

	"keyway/internal/redis/resp"
)

// Redis's error replies that both the store and the proxy give. Clients match their texts.
const (
	ErrSyntax         = resp.ServerError("ERR syntax error")
	ErrNotInteger     = resp.ServerError("ERR value is not an integer or out of range")
	ErrWrongType      = resp.ServerError("WRONGTYPE Operation against a key holding the wrong kind of value")
	ErrNoSuchDatabase = resp.ServerError("ERR DB index is out of range")
	ErrNoSuchLibrary  = resp.ServerError("ERR Library not found")
	ErrNoCluster      = resp.ServerError("ERR This instance has cluster support disabled")
	ErrInvalidCursor  = resp.ServerError("ERR invalid cursor")
	ErrNegativeLimit  = resp.ServerError("ERR LIMIT can't be negative")

	ErrNoAuth        = resp.ServerError("NOAUTH Authentication required.")
	ErrWrongPassword = resp.ServerError("WRONGPASS invalid username-password pair or user is disabled.")
	ErrNeedlessAuth  = resp.ServerError("ERR AUTH <password> called without any password configured for the default user. " +
		"Are you sure your configuration is correct?")
	ErrHelloNoAuth = resp.ServerError("NOAUTH HELLO must be called with the client already authenticated, otherwise the " +
		"HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and select the RESP " +
		"protocol version at the same time")
	ErrClientName = resp.ServerError("ERR Client names cannot contain spaces, newlines or special characters.")

	ErrNoSuchClient     = resp.ServerError("ERR No such client")
	ErrInvalidClientID  = resp.ServerError("ERR Invalid client ID")
	ErrClientIDTooSmall = resp.ServerError("ERR client-id should be greater than 0")

	ErrNestedMulti      = resp.ServerError("ERR MULTI calls can not be nested")
	ErrWatchInMulti     = resp.ServerError("ERR WATCH inside MULTI is not allowed")
	ErrExecAlone        = resp.ServerError("ERR EXEC without MULTI")
	ErrDiscardAlone     = resp.ServerError("ERR DISCARD without MULTI")
	ErrNotInTransaction = resp.ServerError("ERR Command not allowed inside a transaction")
	ErrDoomed           = resp.ServerError("EXECABORT Transaction discarded because of previous errors.")
)

// UnknownClientType refuses the TYPE of CLIENT LIST and CLIENT KILL.
func UnknownClientType(name []byte) resp.ServerError {
	return resp.ServerError("ERR Unknown client type '" + string(Echoed(name)) + "'")
}

// NoSuchUser refuses the USER of CLIENT KILL.
func NoSuchUser(name []byte) resp.ServerError {
	return resp.ServerError("ERR No such user '" + string(Echoed(name)) + "'")
}

// Echoed is an argument as Redis repeats it in an error, or compares it with a keyword: up to its first NUL.
func Echoed(arg []byte) []byte {
	text, _, _ := bytes.Cut(arg, []byte{0})
	return text
}
