package rdb

// maxExpansion is LZF's best ratio: three bytes stand for a copy of 264.
const maxExpansion = 88

// compressed reads: compressed length | plain length | LZF.
func (r *Reader) compressed() []byte {
	compressedBytes, plainBytes := r.Length(), r.Length()
	input := r.Raw(compressedBytes)
	if plainBytes > uint64(len(input))*maxExpansion {
		r.Fail()
		return nil
	}
	plain := r.room(int(plainBytes))[:plainBytes]
	if !decompress(plain, input) {
		r.Fail()
		return nil
	}
	return plain
}

// decompress reports whether input expands to fill output exactly. A control
// byte's top three bits are 0 for a run of literals, and otherwise the length of
// a copy from earlier output; its low five bits count the literals, or begin
// the copy's distance.
func decompress(output, input []byte) bool {
	const (
		lowBits       = 0x1F
		longCopy      = 7 // another byte adds to the length
		shortestMatch = 2
	)
	written := 0
	for len(input) >= 2 {
		length, low := int(input[0]>>5), int(input[0]&lowBits)
		input = input[1:]
		if length == 0 {
			literals := low + 1
			if literals > len(input) || literals > len(output)-written {
				return false
			}
			written += copy(output[written:], input[:literals])
			input = input[literals:]
			continue
		}
		if length == longCopy && len(input) >= 2 {
			length, input = length+int(input[0]), input[1:]
		} else if length == longCopy {
			return false
		}
		from, end := written-(low<<8+int(input[0])+1), written+length+shortestMatch
		if input = input[1:]; from < 0 || end > len(output) {
			return false
		}
		for written < end { // The copy may overlap its own result.
			written += copy(output[written:end], output[from:written])
		}
	}
	return len(input) == 0 && written == len(output)
}
