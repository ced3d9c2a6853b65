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

// MaxExtended returns the highest finite number.
func MaxExtended() Extended {
	mantissa := new(big.Float).SetUint64(math.MaxUint64)
	return Extended{mantissa.SetMantExp(mantissa, extendedMaxExponent-extendedPrecision)}
}

// IsInfinite reports whether the number is an infinity.
func (n Extended) IsInfinite() bool { return n.value.IsInf() }

// Compare orders numbers as [cmp.Compare] does.
func (n Extended) Compare(other Extended) int { return n.value.Cmp(other.value) }

// Negated returns -n.
func (n Extended) Negated() Extended { return Extended{new(big.Float).Neg(n.value)} }

// Plus returns n + other, or an infinity if that is out of range. other must be finite.
func (n Extended) Plus(other Extended) Extended {
	sum := Extended{new(big.Float).Add(n.value, other.value)}
	if !sum.isFinite() {
		sum.value.SetInf(sum.value.Signbit())
	}
	return sum
}

// Text spells a finite number in plain notation with up to 17 decimals.
func (n Extended) Text() []byte {
	text := bytes.TrimSuffix(bytes.TrimRight(n.value.Append(nil, 'f', 17), "0"), []byte{'.'})
	if string(text) == "-0" {
		return text[1:]
	}
	return text
}

// Sum returns the text of n + other. ok is false if that is not a finite number.
func (n Extended) Sum(other Extended) (text []byte, ok bool) {
	if other.IsInfinite() {
		return nil, false
	}
	sum := n.Plus(other)
	if sum.IsInfinite() {
		return nil, false
	}
	return sum.Text(), true
}

// CeilMillis reads the number as seconds. The result saturates.
func (n Extended) CeilMillis() int64 {
	millis, accuracy := new(big.Float).Mul(n.value, big.NewFloat(1000)).Int64()
	if accuracy == big.Below && millis < math.MaxInt64 {
		millis++
	}
	return millis
}
