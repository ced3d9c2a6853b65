package stdlib

import (
	"fmt"
	"math"
	"math/bits"

	"keyway/internal/redis/lua"
)

// bitLibrary is LuaBitOp: 32 bits wide, with signed results.
func bitLibrary() Library {
	return Library{
		"tobit":   func(c lua.Call) { pushBits(c, bitsArg(c, 1)) },
		"bnot":    func(c lua.Call) { pushBits(c, ^bitsArg(c, 1)) },
		"bswap":   func(c lua.Call) { pushBits(c, bits.ReverseBytes32(bitsArg(c, 1))) },
		"band":    folding(func(a, b uint32) uint32 { return a & b }),
		"bor":     folding(func(a, b uint32) uint32 { return a | b }),
		"bxor":    folding(func(a, b uint32) uint32 { return a ^ b }),
		"lshift":  shifting(func(x uint32, by int) uint32 { return x << by }),
		"rshift":  shifting(func(x uint32, by int) uint32 { return x >> by }),
		"arshift": shifting(func(x uint32, by int) uint32 { return uint32(int32(x) >> by) }),
		"rol":     shifting(bits.RotateLeft32),
		"ror":     shifting(func(x uint32, by int) uint32 { return bits.RotateLeft32(x, -by) }),
		"tohex":   toHex,
	}
}

// bitsArg rounds to even and wraps: after the addition, the integer is the low
// end of the mantissa.
func bitsArg(c lua.Call, number int) uint32 {
	return uint32(math.Float64bits(c.Number(number) + (1<<52 + 1<<51)))
}

func pushBits(c lua.Call, x uint32) { c.Push(lua.Int(int(int32(x)))) }

func folding(combine func(a, b uint32) uint32) func(lua.Call) {
	return func(c lua.Call) {
		result := bitsArg(c, 1)
		for i := len(c.Args); i > 1; i-- {
			result = combine(result, bitsArg(c, i))
		}
		pushBits(c, result)
	}
}

func shifting(shift func(x uint32, by int) uint32) func(lua.Call) {
	return func(c lua.Call) { pushBits(c, shift(bitsArg(c, 1), int(bitsArg(c, 2)%32))) }
}

func toHex(c lua.Call) {
	const maxDigits = 8
	x, digits, format := bitsArg(c, 1), maxDigits, "%08x"
	if len(c.Args) > 1 {
		digits = int(int32(bitsArg(c, 2)))
	}
	if digits < 0 {
		digits, format = -digits, "%08X"
	}
	c.Push(lua.String(fmt.Sprintf(format, x)[maxDigits-min(digits, maxDigits):]))
}
