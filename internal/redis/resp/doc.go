// Package resp reads and writes the Redis serialization protocol, versions 2
// and 3.
//
// The request path uses two resumable scanners that neither copy nor allocate:
// [RequestParser] for what clients send and [ReplyFramer] for what shards
// answer. Both take the bytes received so far, starting at the first byte of
// the message, and remember how far they got, so a message costs linear time
// however it is cut up. Neither trusts a declared length with memory.
//
// The Append functions encode. [Decode] and [Client] serve control paths and
// tests, where convenience matters more than speed.
package resp

// Protocol is the version that a connection speaks.
type Protocol uint8

// The protocol versions, numbered as HELLO numbers them.
const (
	RESP2 Protocol = 2
	RESP3 Protocol = 3
)

// Kind is the first byte of an encoded value.
type Kind byte

// The kinds of value. Those from KindNull on exist only in RESP3.
const (
	KindSimple    Kind = '+'
	KindError     Kind = '-'
	KindInt       Kind = ':'
	KindBulk      Kind = '$'
	KindArray     Kind = '*'
	KindNull      Kind = '_'
	KindBool      Kind = '#'
	KindDouble    Kind = ','
	KindBigNumber Kind = '('
	KindBulkError Kind = '!'
	KindVerbatim  Kind = '='
	KindMap       Kind = '%'
	KindSet       Kind = '~'
	KindAttribute Kind = '|'
	KindPush      Kind = '>'
)

// IsError reports whether an encoded reply is an error.
func IsError(reply []byte) bool {
	return Kind(reply[0]) == KindError || Kind(reply[0]) == KindBulkError
}

// ProtocolError says why a stream cannot be parsed any further. For requests
// its text is Redis's, without the "ERR " in front.
type ProtocolError string

func (e ProtocolError) Error() string { return "Protocol error: " + string(e) }
