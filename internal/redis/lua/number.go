package lua

import (
	"errors"
	"math"
	"strconv"
	"strings"
)

const (
	// numberDigits is the precision with which Lua 5.1 prints, as in "%.14g".
	numberDigits = 14
	// MaxNumberBytes is room for a number with all its digits, unless the verb is f.
	MaxNumberBytes = 32
	// Space is what C's isspace accepts.
	Space = " \t\n\v\f\r"
)

// AppendNumber spells a number as tostring does.
func AppendNumber(dst []byte, number float64) []byte {
	if whole := int64(number); float64(whole) == number && whole != 0 && math.Abs(number) < 1e14 {
		return strconv.AppendInt(dst, whole, 10)
	}
	return AppendFloat(dst, number, 'g', numberDigits)
}

// AppendFloat is C's printf for the verbs e, f and g.
func AppendFloat(dst []byte, number float64, verb byte, precision int) []byte {
	if !math.IsNaN(number) && !math.IsInf(number, 0) {
		return strconv.AppendFloat(dst, number, verb, precision, 64)
	}
	if math.Signbit(number) {
		dst = append(dst, '-')
	}
	if math.IsNaN(number) {
		return append(dst, "nan"...)
	}
	return append(dst, "inf"...)
}

// ParseNumber reads a number as tonumber does, which is by C's strtod: decimal or
// hexadecimal, inf or nan, with space around it, and only up to a NUL.
func ParseNumber(text string) (number float64, ok bool) {
	if whole, isShort := parseDigits(text); isShort {
		return whole, true
	}
	text, _, _ = strings.Cut(text, "\x00")
	text = strings.Trim(text, Space)
	switch {
	case strings.Contains(text, "_"):
		return 0, false
	case strings.EqualFold(text, "-nan"):
		return math.Copysign(math.NaN(), -1), true
	case strings.ContainsAny(text, "xX") && !strings.ContainsAny(text, "pP"):
		text += "p0"
	}
	number, err := strconv.ParseFloat(text, 64)
	return number, !errors.Is(err, strconv.ErrSyntax)
}

// parseDigits reads the usual case: a whole number that is too short to round.
func parseDigits(text string) (number float64, ok bool) {
	const maxExactDigits = 15
	if text == "" || len(text) > maxExactDigits {
		return 0, false
	}
	var whole int64
	for i := range len(text) {
		digit := text[i] - '0'
		if digit > 9 {
			return 0, false
		}
		whole = whole*10 + int64(digit)
	}
	return float64(whole), true
}

// Truncate converts as C does on x86-64, on every processor: what does not fit
// becomes the least integer.
func Truncate(number float64) int64 {
	if math.Abs(number) < 1<<63 {
		return int64(number)
	}
	return math.MinInt64
}

// TruncateUnsigned is [Truncate] for C's unsigned long.
func TruncateUnsigned(number float64) uint64 {
	if number >= 1<<63 {
		return uint64(Truncate(number-1<<63)) ^ 1<<63
	}
	return uint64(Truncate(number))
}

// Pow is C's pow. Go's rounds at every multiplication, and so misses powers of
// ten that scripts compare with literals.
func Pow(base, exponent float64) float64 {
	const maxDecimalExponent, maxExactDecimalExponent = 308, 22
	if base == 10 && exponent == math.Trunc(exponent) && math.Abs(exponent) <= maxDecimalExponent {
		if 0 <= exponent && exponent <= maxExactDecimalExponent {
			return math.Pow10(int(exponent))
		}
		result, _ := ParseNumber("1e" + strconv.Itoa(int(exponent)))
		return result
	}
	return math.Pow(base, exponent)
}
