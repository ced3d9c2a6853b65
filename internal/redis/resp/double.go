package resp

import (
	"math"
	"math/big"
	"math/bits"
	"sort"
	"strconv"
	"sync"
)

// FormatDouble appends value as Redis 7.2 prints a score: digits that read back
// exactly, with an exponent only for extreme magnitudes.
func FormatDouble(dst []byte, value float64) []byte {
	switch {
	case math.IsNaN(value):
		return append(dst, "nan"...)
	case math.Signbit(value):
		dst, value = append(dst, '-'), -value
	}
	switch {
	case math.IsInf(value, 1):
		return append(dst, "inf"...)
	case value <= 1<<62 && value == math.Trunc(value):
		return strconv.AppendInt(dst, int64(value), 10)
	}

	const zeros = "000000000"
	var scratch [20]byte
	significand, lastPlace := decimalOf(value)
	digits := strconv.AppendUint(scratch[:0], significand, 10)
	whole := len(digits) + lastPlace // digits in front of the point
	switch {
	case lastPlace >= 0 && lastPlace < 8:
		return append(append(dst, digits...), zeros[:lastPlace]...)
	case lastPlace >= 0 || lastPlace <= -7 && (whole > 4 || whole < -2):
	case whole > 0:
		return append(append(append(dst, digits[:whole]...), '.'), digits[whole:]...)
	default:
		return append(append(append(dst, "0."...), zeros[:-whole]...), digits...)
	}
	if dst = append(dst, digits[0]); len(digits) > 1 {
		dst = append(append(dst, '.'), digits[1:]...)
	}
	if dst = append(dst, 'e'); whole > 0 {
		dst = append(dst, '+')
	}
	return strconv.AppendInt(dst, int64(whole-1), 10)
}

// decimalOf returns a positive value as significand * 10^exponent by Grisu2
// (Loitsch, 2010). strconv finds the shortest digits; this, like Redis, gives a
// few more for about one number in a thousand, and replies must match in those too.
func decimalOf(value float64) (significand uint64, exponent int) {
	low, middle, high, binaryExponent := neighbourhoodOf(value)
	power := scaleFor(binaryExponent)
	// Each product may be off by one, so the interval is narrowed by as much.
	low, middle, high = power.times(low)+1, power.times(middle), power.times(high)-1
	fractionBits := -(binaryExponent + power.binaryExponent + 64)
	width, target := high-low, high-middle

	// Cut high to the fewest digits that stay inside the interval. rest is what was
	// cut off, and unit is the worth of the last digit kept.
	unit := uint64(1) << fractionBits
	significand, exponent = high>>fractionBits, -power.decimalExponent
	rest := high & (unit - 1)
	if rest <= width {
		for significand >= 10 && rest+significand%10*unit <= width {
			rest += significand % 10 * unit
			significand, unit, exponent = significand/10, unit*10, exponent+1
		}
	} else {
		for rest >= width {
			rest, width, target = rest*10, width*10, target*10
			significand, rest, exponent = significand*10+rest>>fractionBits, rest&(unit-1), exponent-1
		}
	}
	// Then step down for as long as that comes closer to the value itself.
	for rest < target && width-rest >= unit && (rest+unit < target || target-rest > rest+unit-target) {
		significand, rest = significand-1, rest+unit
	}
	return significand, exponent
}

// neighbourhoodOf returns value and the points half way to the doubles on either
// side, as multiples of 2^exponent that use all 64 bits.
func neighbourhoodOf(value float64) (low, middle, high uint64, exponent int) {
	const mantissaBits, bias = 52, 1075
	raw := math.Float64bits(value)
	mantissa, exponent := raw&(1<<mantissaBits-1), int(raw>>mantissaBits)
	if exponent > 0 {
		mantissa |= 1 << mantissaBits
	}
	low, middle, high = 4*mantissa-2, 4*mantissa, 4*mantissa+2
	if mantissa == 1<<mantissaBits {
		low++ // Below a power of two the doubles lie twice as close.
	}
	shift := bits.LeadingZeros64(high)
	return low << shift, middle << shift, high << shift, max(exponent, 1) - bias - 2 - shift
}

// powerOfTen is 10^decimalExponent, rounded to mantissa * 2^binaryExponent.
type powerOfTen struct {
	mantissa                        uint64
	binaryExponent, decimalExponent int
}

func (p powerOfTen) times(factor uint64) uint64 {
	high, low := bits.Mul64(p.mantissa, factor)
	return high + low>>63
}

const leastPower, powerStep = -348, 8

var powersOfTen = sync.OnceValue(func() (powers []powerOfTen) {
	for exponent := leastPower; exponent < -leastPower; exponent += powerStep {
		exact, _ := new(big.Rat).SetString("1e" + strconv.Itoa(exponent))
		rounded := new(big.Float).SetPrec(64).SetRat(exact)
		binaryExponent := rounded.MantExp(nil) - 64
		mantissa, _ := rounded.SetMantExp(rounded, -binaryExponent).Uint64()
		powers = append(powers, powerOfTen{mantissa, binaryExponent, exponent})
	}
	return powers
})

// scaleFor returns the least power that leaves a product at most 60 bits of
// fraction, so that ten times the fraction still fits a word.
func scaleFor(binaryExponent int) powerOfTen {
	const maxFractionBits = 60
	powers := powersOfTen()
	return powers[sort.Search(len(powers), func(i int) bool {
		return binaryExponent+powers[i].binaryExponent+64 >= -maxFractionBits
	})]
}
