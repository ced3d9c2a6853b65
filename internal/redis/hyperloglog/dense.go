package hyperloglog

const (
	registerBits = 6
	registerMask = 1<<registerBits - 1
	denseBytes   = RegisterCount * registerBits / 8
)

// dense holds the registers end to end, least significant bit first, so that
// every three bytes hold four of them.
type dense []byte

func (s Sketch) dense() dense { return dense(s[headerBytes:]) }

// group returns the three bytes around a register, their value as one number,
// and the register's shift within it.
func (d dense) group(index int) (bytes []byte, word uint32, shift int) {
	bytes = d[index/4*3:][:3]
	return bytes, uint32(bytes[0]) | uint32(bytes[1])<<8 | uint32(bytes[2])<<16, index % 4 * registerBits
}

func (d dense) raise(index int, value uint8) (changed bool) {
	bytes, word, shift := d.group(index)
	if uint32(value) <= word>>shift&registerMask {
		return false
	}
	word = word&^(registerMask<<shift) | uint32(value)<<shift
	bytes[0], bytes[1], bytes[2] = byte(word), byte(word>>8), byte(word>>16)
	return true
}

func (u *Union) mergeDense(d dense) {
	for first := 0; first < RegisterCount; first += 4 {
		_, word, _ := d.group(first)
		for index := first; index < first+4; index++ {
			u.registers[index] = max(u.registers[index], uint8(word&registerMask))
			word >>= registerBits
		}
	}
	u.anyDense = true
}
