package resp

import (
	"bytes"
	"fmt"
)

// maxReplyLength keeps the sums of declared lengths far from overflow.
const maxReplyLength = 1 << 40

// ReplyFramer finds where replies end without decoding them. Nesting needs no
// stack: an aggregate only adds to the number of values still to pass. The zero
// value is ready to use.
type ReplyFramer struct {
	position  int // of the first value not yet passed
	remaining int // values from position on; 0 between replies
	searched  int // no line ends between position and here
	awaited   int
}

// Awaited is the least size of the unfinished reply, by the lengths that it has declared.
func (f *ReplyFramer) Awaited() int { return f.awaited }

// Frame returns the size of the reply that starts at buf[0]. A size of 0 means
// that more bytes are needed: call again with the same bytes and those that
// follow. An attribute counts as part of the value that it precedes.
func (f *ReplyFramer) Frame(buf []byte) (size int, err error) {
	position, remaining := f.position, max(f.remaining, 1)
	for remaining > 0 && position < len(buf) {
		if length, start := smallBulk(buf, position); start > 0 {
			if end := start + length + crlfBytes; end <= len(buf) && buf[end-1] == '\n' {
				position, remaining = end, remaining-1
				continue
			}
		}
		kind := Kind(buf[position])
		length, next := shortLength(buf, position+1)
		if next == 0 {
			if length, next, err = f.line(buf, position); err != nil {
				return 0, err
			}
			if next == 0 {
				break
			}
		}
		children := 0
		switch kind {
		case KindBulk, KindVerbatim, KindBulkError:
			if length >= 0 {
				next += length + crlfBytes
			}
		case KindArray, KindSet, KindPush, KindMap, KindAttribute:
			children = childCount(kind, length)
		case KindSimple, KindError, KindInt, KindNull, KindBool, KindDouble, KindBigNumber:
		default:
			return 0, unknownKind(kind)
		}
		if next > len(buf) {
			f.awaited = next
			break
		}
		if buf[next-1] != '\n' || remaining > maxReplyLength {
			return 0, ProtocolError("a value does not end where its length says")
		}
		position, remaining = next, remaining+children-1
	}
	if remaining > 0 {
		f.position, f.remaining = position, remaining
		return 0, nil
	}
	*f = ReplyFramer{}
	return position, nil
}

// Skip forgets what has been framed of an unfinished reply, of which held bytes have come. The
// caller drops the number of bytes returned, which may be more than held, and goes on with Frame,
// unless those bytes end the reply.
func (f *ReplyFramer) Skip(held int) (size int, ends bool) {
	size, remaining := f.position, f.remaining
	if f.awaited > held { // It is in the middle of a string.
		size, remaining = f.awaited, remaining-1
	}
	if size > 0 {
		*f = ReplyFramer{remaining: remaining}
	}
	return size, remaining == 0
}

// line passes the line at buf[at:], and reads its length if its kind has one.
// next is 0 if the line is unfinished.
func (f *ReplyFramer) line(buf []byte, at int) (length, next int, err error) {
	sized := false
	switch kind := Kind(buf[at]); kind {
	case KindSimple, KindError, KindInt, KindNull, KindBool, KindDouble, KindBigNumber:
	case KindBulk, KindVerbatim, KindBulkError, KindArray, KindSet, KindPush, KindMap, KindAttribute:
		sized = true
	default:
		return 0, 0, unknownKind(kind)
	}
	from := max(at, f.searched)
	offset := bytes.IndexByte(buf[from:], '\n')
	if offset < 0 {
		f.searched = len(buf)
		return 0, 0, nil
	}
	f.searched = 0
	end := from + offset - 1
	if buf[end] != '\r' {
		return 0, 0, ProtocolError("a line does not end in CRLF")
	}
	if !sized {
		return 0, end + crlfBytes, nil
	}
	value, ok := ParseInt(buf[at+1 : end])
	if !ok || value < -1 || value > maxReplyLength {
		return 0, 0, ProtocolError("invalid length in a reply")
	}
	return int(value), end + crlfBytes, nil
}

// childCount is the number of values that follow an aggregate's header.
func childCount(kind Kind, length int) int {
	length = max(length, 0)
	switch kind {
	case KindMap:
		return 2 * length
	case KindAttribute:
		return 2*length + 1
	default:
		return length
	}
}

func unknownKind(kind Kind) error {
	return ProtocolError(fmt.Sprintf("a reply starts with %q", byte(kind)))
}

// Header splits an aggregate that [ReplyFramer] has accepted into its declared
// length, -1 for a null, and its encoded elements. For an integer, length is
// its value.
func Header(reply []byte) (length int, elements []byte) {
	if length, next := shortLength(reply, 1); next > 0 {
		return length, reply[next:]
	}
	end := bytes.IndexByte(reply, '\r')
	value, ok := ParseInt(reply[1:end])
	if !ok {
		value = -1
	}
	return int(value), reply[end+crlfBytes:]
}

// BulkText returns the content of a bulk string that [ReplyFramer] has accepted.
func BulkText(encoded []byte) []byte {
	_, text := Header(encoded)
	return bytes.TrimSuffix(text, []byte("\r\n"))
}

// Next splits the first value off elements that [ReplyFramer] has accepted.
func Next(elements []byte) (value, rest []byte) {
	if length, start := smallBulk(elements, 0); start > 0 {
		size := start + length + crlfBytes
		return elements[:size], elements[size:]
	}
	var framer ReplyFramer
	size, _ := framer.Frame(elements)
	return elements[:size], elements[size:]
}
