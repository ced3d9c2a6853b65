package resp

import (
	"bytes"
	"io"
)

// maxDecodeDepth bounds Decode's recursion; Lua's stack ends before it.
const maxDecodeDepth = 10_000

// Value is a decoded reply. Its slices point into the bytes it was decoded from.
type Value struct {
	Kind Kind
	// Null is set for RESP3's null and for RESP2's missing string and array.
	Null bool
	// Text holds a string, an error, or the spelling of a number or boolean. A
	// verbatim string comes without its format prefix.
	Text []byte
	// Int holds an integer, or 1 for true.
	Int int64
	// Elements holds an aggregate's children; a map alternates keys and values.
	Elements []Value
	// Raw is the whole encoding, with any attribute in front.
	Raw []byte
}

// String returns Text.
func (v Value) String() string { return string(v.Text) }

// Err returns a [ServerError] if the value is an error reply.
func (v Value) Err() error {
	if v.Kind == KindError || v.Kind == KindBulkError {
		return ServerError(v.Text)
	}
	return nil
}

// Field looks name up in a map, or in an array that flattens one.
func (v Value) Field(name string) (Value, bool) {
	for i := 0; i+1 < len(v.Elements); i += 2 {
		if string(v.Elements[i].Text) == name {
			return v.Elements[i+1], true
		}
	}
	return Value{}, false
}

// At returns an element, or the zero value if there are fewer.
func (v Value) At(index int) Value {
	if index < len(v.Elements) {
		return v.Elements[index]
	}
	return Value{}
}

// ServerError is the text of an error reply, code first.
type ServerError string

func (e ServerError) Error() string { return string(e) }

// Decode decodes the reply that starts at buf[0]; len(Raw) is its size. It
// returns [io.ErrUnexpectedEOF] if buf ends first.
func Decode(buf []byte) (Value, error) {
	// Framing first proves that every declared length is backed by bytes.
	var framer ReplyFramer
	size, err := framer.Frame(buf)
	if err != nil {
		return Value{}, err
	}
	if size == 0 {
		return Value{}, io.ErrUnexpectedEOF
	}
	return decodeFramed(buf[:size], 0)
}

func decodeFramed(buf []byte, depth int) (Value, error) {
	if depth > maxDecodeDepth {
		return Value{}, ProtocolError("a reply is nested too deeply")
	}
	next := bytes.IndexByte(buf, '\n') + 1
	value := Value{Kind: Kind(buf[0])}
	line := buf[1 : next-crlfBytes]
	number, _ := ParseInt(line)

	switch value.Kind {
	case KindNull:
		value.Null = true
	case KindInt:
		value.Text, value.Int = line, number
	case KindBool:
		if value.Text = line; string(line) == "t" {
			value.Int = 1
		}
	case KindSimple, KindError, KindDouble, KindBigNumber:
		value.Text = line
	case KindBulk, KindBulkError, KindVerbatim:
		if value.Null = number < 0; value.Null {
			break
		}
		value.Text = buf[next : next+int(number)]
		next += int(number) + crlfBytes
		if value.Kind == KindVerbatim {
			value.Text = value.Text[min(len("txt:"), len(value.Text)):]
		}
	default:
		value.Null = number < 0
		value.Elements = make([]Value, childCount(value.Kind, int(number)))
		for i := range value.Elements {
			child, err := decodeFramed(buf[next:], depth+1)
			if err != nil {
				return Value{}, err
			}
			value.Elements[i] = child
			next += len(child.Raw)
		}
		if value.Kind == KindAttribute {
			value = value.Elements[len(value.Elements)-1]
		}
	}
	value.Raw = buf[:next]
	return value, nil
}
