package listpack

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
)

// ErrCorrupt is wrapped by every error of [Parse].
var ErrCorrupt = errors.New("corrupt listpack")

// Parse checks untrusted bytes in linear time and returns them, uncopied, as a
// listpack that is safe to walk in both directions.
func Parse(data []byte) (Listpack, error) {
	if len(data) < EmptyBytes {
		return nil, fmt.Errorf("%w: %d bytes is too short", ErrCorrupt, len(data))
	}
	if declared := int(binary.LittleEndian.Uint32(data)); declared != len(data) {
		return nil, fmt.Errorf("%w: declares %d bytes and has %d", ErrCorrupt, declared, len(data))
	}
	p := Listpack(data[:len(data):len(data)])
	if p[p.End()] != terminator {
		return nil, fmt.Errorf("%w: no terminator", ErrCorrupt)
	}
	count := 0
	for offset := First; offset < p.End(); offset = p.Next(offset) {
		if !p.isEntry(offset) {
			return nil, fmt.Errorf("%w: bad entry at offset %d", ErrCorrupt, offset)
		}
		count++
	}
	if declared := p.Len(); declared != count {
		return nil, fmt.Errorf("%w: declares %d entries and has %d", ErrCorrupt, declared, count)
	}
	return p, nil
}

// isEntry reports whether a whole entry lies between offset and the terminator.
func (p Listpack) isEntry(offset int) bool {
	const longTextHeadBytes = 5
	tag, room := p[offset], p.End()-offset
	if tag > tag64BitInt || tag == tag32BitText && room < longTextHeadBytes {
		return false
	}
	size := p.bodyBytes(offset)
	var scratch [5]byte
	return size < room && bytes.HasPrefix(p[offset+size:p.End()], appendBackLength(scratch[:0], size))
}
