// Package number reads and writes floating-point numbers as the C library does
// for Redis.
package number

import (
	"bytes"
	"errors"
	"math"
	"strconv"
	"strings"

	"keyway/internal/redis/resp"
)

// ParseDouble reads a score or a coordinate. It refuses NaN, space around the
// number, and a magnitude that a float64 cannot hold.
func ParseDouble(text []byte) (value float64, ok bool) {
	value, inRange, ok := parse(text)
	return value, ok && inRange
}

// ParseLenientDouble reads the end of a range of scores. It skips leading space,
// reads nothing as 0, and lets the value saturate.
func ParseLenientDouble(text []byte) (value float64, ok bool) {
	value, _, ok = parse(asCString(text))
	return value, ok
}

// ParseWeight reads a number for SORT, leniently but for its magnitude.
func ParseWeight(text []byte) (value float64, ok bool) { return ParseDouble(asCString(text)) }

// asCString returns the part of text that strtod would read.
func asCString(text []byte) []byte {
	if text, _, _ = bytes.Cut(text, []byte{0}); len(text) == 0 {
		return []byte("0")
	}
	return bytes.TrimLeft(text, " \t\n\v\f\r")
}

func parse(text []byte) (value float64, inRange, ok bool) {
	if integer, isInteger := resp.ParseInt(text); isInteger {
		return float64(integer), true, true
	}
	spelling, ok := goSpelling(text)
	value, err := strconv.ParseFloat(spelling, 64)
	inRange = err == nil && (value != 0 || spellsZero(spelling))
	return value, inRange, ok && !errors.Is(err, strconv.ErrSyntax) && !math.IsNaN(value)
}

// goSpelling bridges the two syntaxes: C has no underscores, and does not need
// an exponent after hexadecimal digits.
func goSpelling(text []byte) (spelling string, ok bool) {
	spelling = string(text)
	if isHexadecimal(spelling) && !strings.ContainsAny(spelling, "pP") {
		spelling += "p0"
	}
	return spelling, !strings.Contains(spelling, "_")
}

func isHexadecimal(spelling string) bool { return strings.ContainsAny(spelling, "xX") }

func spellsZero(spelling string) bool {
	exponentMarks := "eE"
	if isHexadecimal(spelling) {
		exponentMarks = "pP"
	}
	if end := strings.IndexAny(spelling, exponentMarks); end >= 0 {
		spelling = spelling[:end]
	}
	return strings.Trim(spelling, "+-0.xX") == ""
}
