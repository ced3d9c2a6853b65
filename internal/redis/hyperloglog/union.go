package hyperloglog

import "math"

// Union counts the elements of several sketches together. The zero value is empty.
type Union struct {
	registers [RegisterCount]uint8
	anyDense  bool
}

// Merge adds a stored string, which it neither changes nor keeps. It fails with
// [ErrNotSketch] or [ErrCorrupt], after which the union is of no use.
func (u *Union) Merge(stored []byte) error {
	s, err := Parse(stored)
	if err != nil {
		return err
	}
	if !s.IsDense() {
		return u.mergeRuns(s)
	}
	u.mergeDense(s.dense())
	return nil
}

// Registers returns the registers' values, for reading only.
func (u *Union) Registers() []uint8 { return u.registers[:] }

// Count answers PFCOUNT, with the improved estimator of Ertl, "New cardinality
// estimation algorithms for HyperLogLog sketches" (2017). The conversions to
// float64 forbid fused multiply-adds, so that every processor rounds alike.
func (u *Union) Count() int64 {
	const m, alpha = RegisterCount, 1 / (2 * math.Ln2)
	var histogram [registerMask + 1]int
	for _, value := range u.registers[:] {
		histogram[value&registerMask]++
	}
	denominator := float64(m * tau(1-float64(histogram[patternBits+1])/m))
	for value := patternBits; value > 0; value-- {
		denominator = float64((denominator + float64(histogram[value])) / 2)
	}
	denominator += float64(m * sigma(float64(histogram[0])/m))
	estimate := math.Round(alpha * m * m / denominator)
	if estimate >= math.MaxInt64 {
		return math.MinInt64 // Only forged registers come here. This is Redis's answer on x86.
	}
	return int64(estimate)
}

// sigma corrects for the share x of registers that are still zero.
func sigma(x float64) float64 {
	if x == 1 {
		return math.Inf(1)
	}
	sum := x
	for weight, before := 1.0, -1.0; sum != before; weight *= 2 {
		x *= x
		before, sum = sum, sum+float64(x*weight)
	}
	return sum
}

// tau corrects for saturated registers, given the share x of the others.
func tau(x float64) float64 {
	if x == 0 || x == 1 {
		return 0
	}
	sum := 1 - x
	for weight, before := 0.5, -1.0; sum != before; weight /= 2 {
		x = math.Sqrt(x)
		before, sum = sum, sum-float64((1-x)*(1-x)*weight)
	}
	return sum / 3
}
