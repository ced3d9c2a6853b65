package stdlib

import (
	"math"

	"keyway/internal/redis/lua"
)

func mathTable(random *Random) *lua.Table {
	const radiansPerDegree = math.Pi / 180
	table := Library{
		"abs":        monadic(math.Abs),
		"acos":       monadic(math.Acos),
		"asin":       monadic(math.Asin),
		"atan":       monadic(math.Atan),
		"atan2":      dyadic(math.Atan2),
		"ceil":       monadic(math.Ceil),
		"cos":        monadic(math.Cos),
		"cosh":       monadic(math.Cosh),
		"deg":        monadic(func(x float64) float64 { return x / radiansPerDegree }),
		"exp":        monadic(math.Exp),
		"floor":      monadic(math.Floor),
		"fmod":       dyadic(remainder),
		"frexp":      splitExponent,
		"ldexp":      func(c lua.Call) { c.Push(lua.Number(math.Ldexp(c.Number(1), c.Int(2)))) },
		"log":        monadic(math.Log),
		"log10":      monadic(log10),
		"max":        extreme(func(x, best float64) bool { return x > best }),
		"min":        extreme(func(x, best float64) bool { return x < best }),
		"mod":        dyadic(remainder),
		"modf":       splitFraction,
		"pow":        dyadic(lua.Pow),
		"rad":        monadic(func(x float64) float64 { return x * radiansPerDegree }),
		"random":     random.draw,
		"randomseed": random.seed,
		"sin":        monadic(math.Sin),
		"sinh":       monadic(math.Sinh),
		"sqrt":       monadic(math.Sqrt),
		"tan":        monadic(math.Tan),
		"tanh":       monadic(math.Tanh),
	}.Table()
	table.SetField("huge", lua.Number(math.Inf(1)))
	table.SetField("pi", lua.Number(math.Pi))
	return table
}

func monadic(f func(float64) float64) func(lua.Call) {
	return func(c lua.Call) { c.Push(lua.Number(f(c.Number(1)))) }
}

// dyadic looks at the second argument first, as Redis's build does.
func dyadic(f func(x, y float64) float64) func(lua.Call) {
	return func(c lua.Call) {
		y := c.Number(2)
		c.Push(lua.Number(f(c.Number(1), y)))
	}
}

func extreme(beats func(x, best float64) bool) func(lua.Call) {
	return func(c lua.Call) {
		best := c.Number(1)
		for i := 2; i <= len(c.Args); i++ {
			if x := c.Number(i); beats(x, best) {
				best = x
			}
		}
		c.Push(lua.Number(best))
	}
}

// remainder is C's fmod, whose NaN is negative.
func remainder(x, y float64) float64 {
	if y == 0 || math.IsInf(x, 0) {
		return math.Copysign(math.NaN(), -1)
	}
	return math.Mod(x, y)
}

// log10 is exact for powers of ten, as C's is: scripts count digits with it.
func log10(x float64) float64 {
	result := math.Log10(x)
	if whole := math.Round(result); lua.Pow(10, whole) == x {
		return whole
	}
	return result
}

func splitExponent(c lua.Call) {
	fraction, exponent := math.Frexp(c.Number(1))
	c.Return(lua.Number(fraction), lua.Int(exponent))
}

func splitFraction(c lua.Call) {
	whole, fraction := math.Modf(c.Number(1))
	if math.IsInf(whole, 0) {
		fraction = math.Copysign(0, whole)
	}
	c.Return(lua.Number(whole), lua.Number(fraction))
}

// Random is POSIX's lrand48, which gives Redis's scripts the same numbers on
// every machine. As in Redis 7, it is not seeded again for each script.
type Random struct{ state uint64 }

// NewRandom returns the generator as a new Redis has it.
func NewRandom() *Random { return &Random{0x1234ABCD330E} }

// Seed is math.randomseed.
func (r *Random) Seed(seed uint32) { r.state = uint64(seed)<<16 | 0x330E }

func (r *Random) seed(c lua.Call) { r.Seed(uint32(c.Int(1))) }

func (r *Random) draw(c lua.Call) {
	r.state = (r.state*0x5DEECE66D + 0xB) & (1<<48 - 1)
	fraction := float64(r.state>>17%math.MaxInt32) / math.MaxInt32
	least := 1
	switch len(c.Args) {
	case 0:
		c.Push(lua.Number(fraction))
		return
	case 1:
	case 2:
		least = c.Int(1)
	default:
		c.Failf("wrong number of arguments")
	}
	most := c.Int(len(c.Args))
	c.Require(least <= most, len(c.Args), "interval is empty")
	c.Push(lua.Number(math.Floor(fraction*float64(most-least+1)) + float64(least)))
}
