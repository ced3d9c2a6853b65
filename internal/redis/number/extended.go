package number

import (
	"bytes"
	"errors"
	"math"
	"math/big"
	"strconv"
)

// The shape of x86's long double.
const (
	extendedPrecision   = 64
	extendedMaxExponent = 16384
	extendedMinExponent = -16445
	maxExtendedBytes    = 5<<10 - 1
)

// Extended is a number with the 64-bit mantissa in which Redis computes
// INCRBYFLOAT. It is why 0.1 + 0.2 prints as 0.3 there.
type Extended struct{ value *big.Float }

// ParseExtended reads a number by the rules of [ParseDouble].
func ParseExtended(text []byte) (number Extended, ok bool) {
	if len(text) > maxExtendedBytes {
		return number, false
	}
	spelling, ok := goSpelling(text)
	double, err := strconv.ParseFloat(spelling, 64)
	if !ok || errors.Is(err, strconv.ErrSyntax) || math.IsNaN(double) {
		return number, false
	}
	number.value = new(big.Float).SetPrec(extendedPrecision)
	if err == nil && math.IsInf(double, 0) || spellsZero(spelling) {
		number.value.SetFloat64(double)
		return number, true
	}
	// Parsing with bits to spare makes the one rounding that matters correct.
	precise, _, err := big.ParseFloat(spelling, 0, 4*extendedPrecision, big.ToNearestEven)
	if err != nil {
		return number, false
	}
	number.value.Set(precise)
	return number, number.isFinite() && precise.Sign() != 0 && precise.MantExp(nil) >= extendedMinExponent
}

func (n Extended) isFinite() bool {
	return !n.value.IsInf() && n.value.MantExp(nil) <= extendedMaxExponent
}

// IsInfinite reports whether the number was spelled as an infinity.
func (n Extended) IsInfinite() bool { return n.value.IsInf() }

// Sum returns n + other in plain notation with up to 17 decimals. ok is false
// if that is not a finite number.
func (n Extended) Sum(other Extended) (text []byte, ok bool) {
	if n.IsInfinite() || other.IsInfinite() {
		return nil, false
	}
	sum := Extended{new(big.Float).Add(n.value, other.value)}
	if !sum.isFinite() {
		return nil, false
	}
	text = bytes.TrimSuffix(bytes.TrimRight(sum.value.Append(nil, 'f', 17), "0"), []byte{'.'})
	if string(text) == "-0" {
		return text[1:], true
	}
	return text, true
}

// CeilMillis reads the number as seconds. The result saturates.
func (n Extended) CeilMillis() int64 {
	millis, accuracy := new(big.Float).Mul(n.value, big.NewFloat(1000)).Int64()
	if accuracy == big.Below && millis < math.MaxInt64 {
		millis++
	}
	return millis
}
