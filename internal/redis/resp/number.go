package resp

import (
	"bytes"
	"encoding/binary"
	"math"
	"strconv"
)

// ParseInt parses a decimal integer as strictly as Redis does: no plus sign,
// spaces, leading zeros or "-0".
func ParseInt(text []byte) (value int64, ok bool) {
	digits, negative := text, len(text) > 0 && text[0] == '-'
	if negative {
		digits = text[1:]
	}
	const maxDigits = 19 // so that the magnitude cannot wrap
	if len(digits) == 0 || len(digits) > maxDigits || digits[0] == '0' && len(text) > 1 {
		return 0, false
	}
	var magnitude uint64
	for _, digit := range digits {
		if digit -= '0'; digit > 9 {
			return 0, false
		}
		magnitude = magnitude*10 + uint64(digit)
	}
	switch {
	case negative && magnitude <= 1<<63:
		return -int64(magnitude), true
	case magnitude <= math.MaxInt64:
		return int64(magnitude), true
	}
	return 0, false
}

// ParseCursor parses a cursor of SCAN as Redis does, with C's strtoul: the text
// ends at a zero byte, may be empty, and may have a sign, which wraps.
func ParseCursor(text []byte) (cursor uint64, ok bool) {
	if text, _, _ = bytes.Cut(text, []byte{0}); len(text) == 0 {
		return 0, true
	}
	digits, negative := bytes.CutPrefix(text, []byte("-"))
	if !negative {
		digits = bytes.TrimPrefix(digits, []byte("+"))
	}
	cursor, err := strconv.ParseUint(string(digits), 10, 64)
	if negative {
		cursor = -cursor
	}
	return cursor, err == nil
}

// smallBulk is the fastest path: the header of a string of under 100 bytes at
// buf[at:]. It returns where the string starts, or 0 for anything else.
func smallBulk(buf []byte, at int) (length, start int) {
	if len(buf)-at < 8 {
		return 0, 0
	}
	// Digits become their values, and every other byte that is right becomes 0.
	header := binary.LittleEndian.Uint64(buf[at:]) ^ ('$' | '0'<<8)
	first := int(header >> 8 & 0xff)
	if header&0xffff00ff == ('\r'|'\n'<<8)<<16 && first <= 9 {
		return first, at + 4
	}
	second := int(header>>16&0xff ^ '0')
	if header&0xffff0000ff == ('\r'|'\n'<<8)<<24 && uint(first-1) < 9 && second <= 9 {
		return 10*first + second, at + 5
	}
	return 0, 0
}

// shortLength is the fast path for a header's length: up to eight digits at
// buf[at:], then CRLF. It returns the position after them, or 0 for anything
// else, which the caller must then read the careful way.
func shortLength(buf []byte, at int) (length, next int) {
	for i := at; i+1 < len(buf) && i <= at+8; i++ {
		digit := buf[i] - '0'
		if digit <= 9 {
			length = length*10 + int(digit)
			continue
		}
		if i > at && buf[i] == '\r' && buf[i+1] == '\n' && (buf[at] != '0' || i == at+1) {
			return length, i + 2
		}
		break
	}
	return 0, 0
}
