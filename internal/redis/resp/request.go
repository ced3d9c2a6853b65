package resp

import (
	"bytes"
	"fmt"
	"math"
)

// Redis's limits on a request.
const (
	// MaxArgumentBytes bounds one argument.
	MaxArgumentBytes = 512 << 20
	// MaxInlineBytes bounds an inline command, and any header line.
	MaxInlineBytes = 64 << 10
	// MaxRequestBytes bounds what a connection may have sent and not yet had
	// executed. The owner of the buffer enforces it.
	MaxRequestBytes = 1 << 30

	maxArguments          = math.MaxInt32
	maxGuestArguments     = 10
	maxGuestArgumentBytes = 16 << 10
	crlfBytes             = 2
)

// ArgumentLimit is [RequestParser.MaxArguments] for a server whose clients may hold so
// many bytes, or any number for 0. Even an empty argument takes memory to dispatch.
func ArgumentLimit(memoryBytes int64) int {
	const most, bytesPerArgument = 1 << 22, 128
	if memoryBytes == 0 {
		return most
	}
	return int(min(most, max(memoryBytes/bytesPerArgument, 1)))
}

// RequestParser splits a client's stream into commands. The zero value is
// ready to use.
type RequestParser struct {
	// Guest applies the tight limits for a client that has yet to authenticate. It is
	// only a limit: the caller keeps the client's login state, and sets this from it.
	Guest bool
	// MaxArguments, unless 0, bounds the arguments of a request, with its name.
	MaxArguments int

	irregular bool
	// Progress through an unfinished request. Arguments are not kept between
	// calls, because the buffer may move; they are collected in a second pass.
	position  int // of the first header not yet passed
	remaining int // arguments from position on
	searched  int // no line ends between position and here
	awaited   int
}

// Awaited is the least size of the unfinished request, by the lengths that it has declared.
func (p *RequestParser) Awaited() int { return p.awaited }

// Parse reads the request that starts at buf[0]. It returns the arguments,
// built in scratch's storage and pointing into buf, and the request's size.
//
// A size of 0 means that more bytes are needed: call again with the same bytes
// and those that follow. A request without arguments, such as a blank line,
// gets no reply. An error is a [ProtocolError] and ends the stream.
func (p *RequestParser) Parse(buf []byte, scratch [][]byte) (args [][]byte, size int, err error) {
	args = scratch[:0]
	if len(buf) == 0 {
		return args, 0, nil
	}
	if Kind(buf[0]) != KindArray {
		return p.parseInline(buf, args)
	}
	if p.position > 0 {
		if _, size, err = p.parseArguments(buf, args, p.position, p.remaining); size == 0 {
			return args, 0, err
		}
	}

	p.irregular = false
	count, next := shortLength(buf, 1)
	if next == 0 {
		if count, next, err = p.header(buf, 0, KindArray); next == 0 {
			return args, 0, err
		}
	}
	switch {
	case count <= maxGuestArguments:
	case p.Guest:
		return args, 0, ProtocolError("unauthenticated multibulk length")
	case p.MaxArguments > 0 && count > p.MaxArguments:
		return args, 0, ProtocolError(fmt.Sprintf("invalid multibulk length: a command may have at most %d arguments", p.MaxArguments))
	}
	return p.parseArguments(buf, args, next, count)
}

// Canonical reports whether the last request's bytes are exactly what
// [AppendCommand] makes of its arguments. Only such bytes may be forwarded as
// they are: a server stricter than Redis would close a shared link over others.
func (p *RequestParser) Canonical() bool { return !p.irregular }

func (p *RequestParser) parseArguments(buf []byte, args [][]byte, position, remaining int) ([][]byte, int, error) {
	for ; remaining > 0 && position < len(buf); remaining-- {
		length, start := smallBulk(buf, position)
		if start == 0 && Kind(buf[position]) == KindBulk {
			length, start = shortLength(buf, position+1)
		}
		if start == 0 {
			var err error
			if length, start, err = p.header(buf, position, KindBulk); err != nil {
				return args[:0], 0, err
			}
			if start == 0 {
				break
			}
		}
		if p.Guest && length > maxGuestArgumentBytes {
			return args[:0], 0, ProtocolError("unauthenticated bulk length")
		}
		end := start + length
		if end+crlfBytes > len(buf) {
			p.awaited = end + crlfBytes
			break
		}
		if buf[end] != '\r' || buf[end+1] != '\n' {
			p.irregular = true // Redis skips these two bytes unseen.
		}
		if p.position == 0 { // A resumed pass only looks for the end.
			args = append(args, buf[start:end:end])
		}
		position = end + crlfBytes
	}
	if remaining > 0 {
		p.position, p.remaining = position, remaining
		return args[:0], 0, nil
	}
	p.position, p.searched, p.awaited = 0, 0, 0
	return args, position, nil
}

// header reads the line at buf[at:] that announces an array or an argument.
// next is 0 if the line is unfinished or wrong.
func (p *RequestParser) header(buf []byte, at int, kind Kind) (length, next int, err error) {
	end := p.find(buf[:len(buf)-1], at, '\r') // The LF must have arrived too.
	switch {
	case end < 0 && len(buf)-at <= MaxInlineBytes:
		return 0, 0, nil
	case end < 0 && kind == KindArray:
		return 0, 0, ProtocolError("too big mbulk count string")
	case end < 0:
		return 0, 0, ProtocolError("too big bulk count string")
	case Kind(buf[at]) != kind:
		return 0, 0, ProtocolError("expected '$', got '" + string(buf[at:at+1]) + "'")
	}
	value, ok := ParseInt(buf[at+1 : end])
	switch {
	case kind == KindArray && (!ok || value > maxArguments):
		return 0, 0, ProtocolError("invalid multibulk length")
	case kind == KindBulk && (!ok || value < 0 || value > MaxArgumentBytes):
		return 0, 0, ProtocolError("invalid bulk length")
	}
	if buf[end+1] != '\n' || value < 0 {
		p.irregular = true
	}
	return int(max(value, 0)), end + crlfBytes, nil
}

// find returns the position of the first terminator from buf[at] on, or -1. It
// does not search again what an earlier, failed call has searched.
func (p *RequestParser) find(buf []byte, at int, terminator byte) int {
	from := max(at, p.searched)
	offset := bytes.IndexByte(buf[from:], terminator)
	if offset < 0 {
		p.searched = len(buf)
		return -1
	}
	p.searched = 0
	return from + offset
}

func (p *RequestParser) parseInline(buf []byte, args [][]byte) ([][]byte, int, error) {
	end := p.find(buf, 0, '\n')
	if end > MaxInlineBytes || end < 0 && len(buf) > MaxInlineBytes {
		return args, 0, ProtocolError("too big inline request")
	}
	if end < 0 {
		return args, 0, nil
	}
	p.irregular = true
	words, ok := SplitWords(args, bytes.TrimSuffix(buf[:end], []byte{'\r'}))
	if !ok {
		return args, 0, ProtocolError("unbalanced quotes in request")
	}
	return words, end + 1, nil
}
