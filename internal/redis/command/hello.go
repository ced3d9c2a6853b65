package command

import (
	"fmt"
	"slices"

	"keyway/internal/redis/resp"
)

// RedisVersion is the version that both the store and the proxy answer as.
const RedisVersion = "7.2.0"

// Hello is what a HELLO asks for.
type Hello struct {
	Protocol resp.Protocol
	Name     string
	// Credentials are a user and a password, or nil.
	Credentials [][]byte
}

// ParseHello takes the connection's protocol and name, which stay unless args change them.
func ParseHello(args [][]byte, protocol resp.Protocol, name string) (Hello, error) {
	h, options := Hello{Protocol: protocol, Name: name}, args[1:]
	if len(options) > 0 {
		version, ok := resp.ParseInt(options[0])
		if !ok {
			return h, resp.ServerError("ERR Protocol version is not an integer or out of range")
		}
		if version != int64(resp.RESP2) && version != int64(resp.RESP3) {
			return h, resp.ServerError("NOPROTO unsupported protocol version")
		}
		h.Protocol, options = resp.Protocol(version), options[1:]
	}
	for len(options) > 0 {
		switch {
		case Is(options[0], "auth") && len(options) >= 3:
			h.Credentials, options = options[1:3], options[3:]
		case Is(options[0], "setname") && len(options) >= 2:
			if !IsPlainWord(options[1]) {
				return h, ErrClientName
			}
			h.Name, options = string(options[1]), options[2:]
		default:
			return h, resp.ServerError(fmt.Sprintf("ERR Syntax error in HELLO option '%s'", Echoed(options[0])))
		}
	}
	return h, nil
}

// IsPlainWord reports whether text is printable ASCII without spaces, as a line of CLIENT LIST needs.
func IsPlainWord(text []byte) bool {
	return !slices.ContainsFunc(text, func(char byte) bool { return char < '!' || char > '~' })
}
