package router

import (
	"bytes"
	"math"
)

// Tagged returns what lies between the first opening byte of a [Spec.HashTag] and the next closing
// one, or the whole key if that is missing or empty.
func Tagged(key []byte, tag string) []byte {
	if len(tag) != 2 {
		return key
	}
	open := bytes.IndexByte(key, tag[0])
	if open < 0 {
		return key
	}
	rest := key[open+1:]
	if length := bytes.IndexByte(rest, tag[1]); length > 0 {
		return rest[:length]
	}
	return key
}

func isDigit(b byte) bool { return b-'0' < 10 }

// numericID returns the first run of digits without its leading zeros, so that equal
// ids have equal bytes. It is empty if there is no digit.
func numericID(key []byte) []byte {
	start := 0
	for start < len(key) && !isDigit(key[start]) {
		start++
	}
	end := start
	for end < len(key) && isDigit(key[end]) {
		end++
	}
	for start+1 < end && key[start] == '0' {
		start++
	}
	return key[start:end]
}

// decimalRemainder divides a decimal number of any length.
func decimalRemainder(digits []byte, divisor uint64) uint64 {
	const roomForOneDigit = math.MaxUint64/10 - 1
	var number uint64
	for _, digit := range digits {
		if number > roomForOneDigit {
			number %= divisor
		}
		number = number*10 + uint64(digit-'0')
	}
	return number % divisor
}
